import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from runs import metrics, typed_config, weights
from safetensors.numpy import load_file

import reidjax
from reidjax.training.workdir import Workdir

VERSION1 = Path(__file__).parent / "fixtures" / "version1"


def test_a_model_of_version_1_embeds_as_it_did():
    expected = np.load(VERSION1 / "expected.npz")
    assert json.loads((VERSION1 / "model" / "model.json").read_text())["format_version"] == 1
    features = reidjax.load(VERSION1, "float32").embed(expected["images"])
    np.testing.assert_allclose(features, expected["features"], atol=1e-5)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_embedding_does_not_depend_on_its_batch(precision):
    model, images = reidjax.load(VERSION1, precision), np.load(VERSION1 / "expected.npz")["images"]
    features, rng = model.embed(images), np.random.default_rng(0)
    for _ in range(5):
        own, place = rng.integers(len(images), size=2)
        batch = rng.integers(256, size=images.shape, dtype=np.uint8)
        batch[place] = images[own]
        assert np.array_equal(model.embed(batch)[place], features[own])
    # Another batch size may sum in another order.
    assert model.embed(images[0])[0] @ features[0] > 0.9999


def test_a_keypoint_model_of_version_1_works_as_it_did():
    model, expected = (
        reidjax.load(VERSION1 / "keypoints", "float32"),
        np.load(VERSION1 / "keypoints" / "expected.npz"),
    )
    np.testing.assert_allclose(model.locate(expected["images"]), expected["joints"], atol=1e-3)
    np.testing.assert_allclose(
        model.translate(expected["images"]).astype(int), expected["translated"], atol=1
    )


def test_stored_embeddings_and_a_prepared_set_of_version_1_open(command, tmp_path):
    stored, pixels = np.load(VERSION1 / "embeddings.npz"), np.load(VERSION1 / "expected.npz")["images"][0]
    command("embed", VERSION1, VERSION1 / "prepared", "--out", tmp_path / "again.npz", "--precision=float32")
    again = np.load(tmp_path / "again.npz")
    assert (again["paths"].tolist(), again["model"]) == (stored["paths"].tolist(), stored["model"])
    np.testing.assert_allclose(again["features"], stored["features"], atol=1e-5)
    counts = json.loads(command("inspect", VERSION1 / "prepared", "--json").out)
    assert counts["train"] == {"images": 80, "people": 10, "cameras": 4}

    Image.fromarray(pixels).save(tmp_path / "query.png")
    words = "--gallery", VERSION1 / "embeddings.npz", "--query", tmp_path / "query.png", "--precision=float32"
    [result] = json.loads(command("search", VERSION1, *words, "--json").out)["results"]
    best = np.argsort(-stored["features"] @ np.load(VERSION1 / "expected.npz")["features"][0])[:10]
    assert [each["path"] for each in result["matches"]] == stored["paths"][best].tolist()


@pytest.mark.parametrize("method", ["adapt", "vitreid", "regcyclegan"])
def test_an_unfinished_work_folder_of_version_1_resumes(method, command, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(VERSION1, tmp_path / "copy"))
    run = Path("runs", method)
    assert "checkpoints/00000010" in command(*json.loads(run.with_suffix(".json").read_text())).err
    assert metrics(run)["steps"] == 46
    found, expected = weights(run), load_file(run.with_suffix(".safetensors"))
    halfway = load_file(run / "checkpoints/00000010/model/weights.safetensors")
    if method == "adapt":
        # Its second round clusters in a way that version 1 did not.
        assert [each["round"] for each in metrics(run)["rounds"]] == [1, 2]
        return
    # Another processor rounds otherwise, so the weights end near those that version 1 reached.
    error, way = (
        sum(np.square(each[name] - expected[name]).sum() for name in expected) for each in (found, halfway)
    )
    assert error < 0.05 * way


def test_a_setting_that_a_stored_run_lacks_takes_its_default(tmp_path):
    run = shutil.copytree(VERSION1 / "runs" / "vitreid", tmp_path / "run")
    stored = json.loads((run / "config.json").read_text())

    class Later(type(typed_config(stored))):
        novelty: int = 3

    assert Workdir(run, Later(**stored)).checkpoints.exists()
    with pytest.raises(reidjax.UserError, match="its novelty is 3, not 4"):
        Workdir(run, Later(**stored, novelty=4))


def test_a_run_of_version_1_keeps_the_defaults_of_its_time_but_no_choice_is_overruled(tmp_path):
    run = shutil.copytree(VERSION1 / "runs" / "adapt", tmp_path / "run")
    stored = json.loads((run / "config.json").read_text())
    asked = typed_config(stored | {"clustering": stored["clustering"] | {"eps": 0.5}})
    assert Workdir(run, asked).settings.clustering.eps == 0.55
    with pytest.raises(reidjax.UserError, match=r"its clustering\.eps is 0\.55, not 0\.5"):
        Workdir(run, asked, {"clustering.eps"})
