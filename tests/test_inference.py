import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from runs import metrics

import reidjax
from reidjax.data.readers.layouts import read_dataset


@pytest.fixture(scope="module")
def model(trained):
    return reidjax.load(trained / "model", "float32")


def test_paths_images_and_arrays_embed_alike(model, data):
    paths = sorted((data.target / "query").iterdir())
    features = model.embed(paths)
    assert (features.shape, features.dtype) == ((32, 96), np.float32)
    np.testing.assert_allclose(np.linalg.norm(features, axis=1), 1, atol=1e-6)
    assert np.array_equal(model.embed(map(Image.open, paths)), features)
    assert np.array_equal(model.embed(np.stack([Image.open(path) for path in paths])), features)
    assert model.embed([]).shape == (0, 96)
    for alone in (paths[5], str(paths[5]), np.asarray(Image.open(paths[5]))):
        np.testing.assert_allclose(model.embed(alone), features[5:6], atol=1e-5)


def test_bfloat16_is_close_to_float32(model, trained, data):
    paths = sorted((data.target / "query").iterdir())
    assert (reidjax.load(trained, "bfloat16").embed(paths) * model.embed(paths)).sum(1).min() > 0.999


def test_embed_writes_paths_and_features(model, trained, data, tmp_path, command):
    command("embed", trained, data.target / "query", "--out", tmp_path / "out.npz", "--precision", "float32")
    stored = np.load(tmp_path / "out.npz")
    assert np.array_equal(stored["features"], model.embed(stored["paths"]))
    assert len(stored["paths"]) == 32


def test_a_failed_embed_leaves_the_old_file(tmp_path, command):
    version1 = Path(__file__).parent / "fixtures" / "version1"
    old = (version1 / "embeddings.npz").read_bytes()
    (tmp_path / "broken.jpg").write_bytes(b"no")
    (tmp_path / "out.npz").write_bytes(old)
    assert "broken.jpg" in command("embed", version1, tmp_path, "--out", tmp_path / "out.npz", status=2).err
    assert ".npz" in command("embed", version1, tmp_path, "--out", tmp_path / "broken.jpg", status=2).err
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "broken.jpg": b"no",
        "out.npz": old,
    }


def test_evaluate_repeats_the_runs_score(trained, data, command):
    scores = json.loads(command("evaluate", trained, data.source, "--json", "--precision=float32").out)
    assert scores == metrics(trained)["scores"]["supervised"]
    printed = command("evaluate", trained, data.source, "--rerank").out
    assert all(word in printed for word in ("re-ranked", "mAP", "precision at the hits", "AUC"))


def test_fused_queries_hold_their_persons_frames_from_their_camera(model, trained, data, command):
    dataset = read_dataset(data.target)
    query, gallery = dataset.query, dataset.gallery
    frames = (query.people[:, None] == gallery.people) & (query.cameras[:, None] == gallery.cameras)
    features = model.embed(gallery.paths)
    fused = model.embed(query.paths) + frames @ features
    expected = reidjax.evaluate_retrieval(
        fused, features, query.people, gallery.people, query.cameras, gallery.cameras
    )
    scores = json.loads(
        command("evaluate", trained, data.target, "--json", "--fuse", "--precision=float32").out
    )
    assert scores["map"] == pytest.approx(expected.map, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("weights.safetensors", lambda content: content[:-9], "damaged"),
        ("model.json", lambda content: content[:-9], "damaged"),
        ("model.json", lambda content: content.replace(b"height", b"h"), "damaged"),
        ("model.json", lambda content: content.replace(b'version": 1', b'version": 2'), "version 2.*Upgrade"),
    ],
)
def test_damaged_and_newer_models_are_refused(trained, tmp_path, name, change, message):
    folder = shutil.copytree(trained / "model", tmp_path / "copy")
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    with pytest.raises(reidjax.UserError, match=message):
        reidjax.load(folder)


def test_a_missing_model_is_named(tmp_path):
    with pytest.raises(reidjax.UserError, match="gone does not exist"):
        reidjax.load(tmp_path / "gone")
