import json
import re
import shutil
import tracemalloc
import zipfile
from pathlib import Path

import dense
import numpy as np
import pytest

import reidjax
from reidjax.model_folder import model_identity
from reidjax.retrieval import search as searching
from reidjax.retrieval.embeddings import Embeddings, read_embeddings, write_embeddings
from reidjax.retrieval.search import search


def unit_rows(rng, count, dimensions):
    rows = rng.normal(size=(count, dimensions))
    return np.float32(rows / np.linalg.norm(rows, axis=1, keepdims=True))


@pytest.mark.parametrize("seed", range(12))
def test_search_agrees_with_a_full_sort(seed, monkeypatch):
    monkeypatch.setattr(searching, "QUERY_BLOCK", 20)
    monkeypatch.setattr(searching, "FEW_PAIRS", 0 if seed % 3 else np.inf)
    rng = np.random.default_rng(seed)
    count, top = int(10 ** (0.4 * seed)), int(10 ** rng.uniform(0, 2))
    queries, gallery = unit_rows(rng, rng.integers(1, 30), 12), unit_rows(rng, count, 12)
    if seed % 2:
        gallery = gallery[rng.integers(count // 8 + 1, size=count)]
    for query, (rows, scores, _) in zip(queries, search(queries, gallery, top), strict=True):
        cosines = np.float64(gallery) @ query
        assert len(set(rows)) == min(top, count)
        np.testing.assert_allclose(scores, np.sort(cosines)[::-1][:top], atol=1e-6)
        np.testing.assert_allclose(scores, cosines[rows], atol=1e-6)


def test_reranking_is_zhongs_on_each_querys_shortlist(monkeypatch):
    monkeypatch.setattr(searching, "SHORTLIST", 80)
    rng = np.random.default_rng(0)
    queries, gallery = unit_rows(rng, 3, 8), unit_rows(rng, 300, 8)
    for query, (rows, scores, cosines) in zip(queries, search(queries, gallery, 15, True), strict=True):
        shortlist = np.argsort(-gallery @ query)[:80]
        distances = dense.reranked(query[None], gallery[shortlist])[0]
        assert rows.tolist() == shortlist[np.argsort(distances)[:15]].tolist() != shortlist[:15].tolist()
        np.testing.assert_allclose(scores, 1 - np.sort(distances)[:15], atol=1e-4)
        np.testing.assert_allclose(cosines, gallery[rows] @ query, atol=1e-6)


def test_stored_features_are_searched_without_a_copy(tmp_path):
    features = unit_rows(np.random.default_rng(0), 100_000, 64)
    with (tmp_path / "large.npz").open("wb") as file:
        write_embeddings(file, Embeddings([f"{row}.jpg" for row in range(100_000)], features), {})
    tracemalloc.start()
    stored = read_embeddings(tmp_path / "large.npz", {}, 64)
    (found,) = search(features[[77_777]], stored.features, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert stored.paths[found.rows[0]] == "77777.jpg"
    assert stored.features.ctypes.data % 64 == 0
    assert np.array_equal(np.load(tmp_path / "large.npz")["features"], features)
    assert peak < features.nbytes / 5


@pytest.fixture(scope="module")
def model(trained):
    return reidjax.load(trained)


@pytest.fixture(scope="module")
def queries(data):
    return [str(path) for path in sorted((data.target / "query").iterdir())]


@pytest.fixture(scope="module")
def arrays(model, trained, data):
    paths = [str(path) for path in sorted((data.target / "bounding_box_test").iterdir())]
    return {"model": json.dumps(model_identity(trained)), "paths": paths, "features": model.embed(paths)}


@pytest.fixture
def results(command, trained):
    def run(gallery, *words):
        return json.loads(command("search", trained, "--gallery", gallery, "--json", *words).out)["results"]

    return run


def assert_best(result, vector, arrays, top=10):
    cosines = arrays["features"] @ vector / np.linalg.norm(vector)
    assert [each["rank"] for each in result["matches"]] == list(range(1, top + 1))
    for each, cosine in zip(result["matches"], np.sort(cosines)[::-1], strict=False):
        assert each["score"] == pytest.approx(cosine, abs=2e-3)
        assert each["score"] == pytest.approx(cosines[arrays["paths"].index(each["path"])], abs=2e-3)


def test_a_folder_and_its_stored_embeddings_give_the_best_matches(
    model, trained, data, queries, arrays, results, command, tmp_path
):
    folder, stored = data.target / "bounding_box_test", tmp_path / "gallery.NPZ"
    command("embed", trained, folder, "--out", stored)
    assert json.loads(str(np.load(stored)["model"])) == model_identity(trained)
    found = results(folder, "--query", *queries[:2], "--top", 3)
    assert found == results(stored, "--query", queries[0], "--query", queries[1], "--top", 3)
    assert [result["query"] for result in found] == [queries[:1], queries[1:2]]
    for result, vector in zip(found, model.embed(queries[:2]), strict=True):
        assert_best(result, vector, arrays, top=3)
    printed = command("search", trained, "--gallery", stored, "--query", *queries[:2], "--top", 3).out
    best = found[0]["matches"][0]
    assert printed.splitlines()[2].split() == ["1", f"{best['score']:.3f}", best["path"]]


def test_each_fused_query_is_the_mean_of_its_frames(model, data, queries, arrays, results):
    words = ("--fuse", "--query", *queries[:3], "--query", data.target / "query")
    first, second = results(data.target / "bounding_box_test", *words)
    assert (first["query"], second["query"]) == (queries[:3], queries)
    assert_best(first, model.embed(queries[:3]).mean(0), arrays)
    assert_best(second, model.embed(queries).mean(0), arrays)


@pytest.mark.parametrize("count", [1, 2, 60])
def test_reranking_works_on_a_gallery_of_any_size(arrays, results, tmp_path, count):
    paths = arrays["paths"][:count]
    np.savez(tmp_path / "few.npz", **arrays | {"paths": paths, "features": arrays["features"][:count]})
    (result,) = results(tmp_path / "few.npz", "--query", paths[0], "--rerank", "--top", 99)
    scores = [each["score"] for each in result["matches"]]
    assert sorted(each["path"] for each in result["matches"]) == paths
    assert scores == sorted(scores, reverse=True) and np.isfinite(scores).all()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("form", [np.float16, np.float32, np.float64, np.asfortranarray])
def test_files_saved_again_by_numpy_still_work(
    model, trained, queries, arrays, command, tmp_path, save, form
):
    save(tmp_path / "own.npz", features=form(arrays["features"]), paths=arrays["paths"])
    printed = command("search", trained, "--gallery", tmp_path / "own.npz", "--query", queries[0], "--json")
    assert_best(json.loads(printed.out)["results"][0], model.embed(queries[0])[0], arrays)
    assert "does not say which model" in printed.err


def test_only_the_model_that_made_embeddings_may_search_them(
    model, trained, queries, arrays, command, tmp_path
):
    np.savez(tmp_path / "gallery.npz", **arrays)
    words = ("--gallery", tmp_path / "gallery.npz", "--query", queries[0])
    moved = shutil.copytree(trained / "model", tmp_path / "moved")
    assert not command("search", moved, *words).err

    card = json.loads((moved / "model.json").read_text())
    card["preprocessing"]["mean"] = [0.4, 0.4, 0.4]
    (moved / "model.json").write_text(json.dumps(card))
    model.with_statistics(np.random.default_rng(0).normal(size=(9, *model.encoder.feature_shape))).save(
        tmp_path / "other"
    )
    for other in (moved, tmp_path / "other"):
        assert "another model" in command("search", other, *words, status=2).err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda paths, features: {"paths": paths[1:]}, "one text path for each row"),
        (lambda paths, features: {"features": features[:, 0]}, "one text path for each row"),
        (lambda paths, features: {"paths": paths[:0], "features": features[:0]}, "one text path"),
        (lambda paths, features: {"paths": paths.astype(object)}, "pickle"),
        (lambda paths, features: {"features": 2 * features}, "unit length"),
        (lambda paths, features: {"features": features[:, :8]}, "another model"),
        (lambda paths, features: {"model": "{"}, "not a complete file"),
    ],
)
def test_wrong_arrays_are_refused(trained, arrays, tmp_path, change, message):
    np.savez(tmp_path / "bad.npz", **arrays | change(np.array(arrays["paths"]), arrays["features"]))
    with pytest.raises(reidjax.UserError, match=message):
        read_embeddings(tmp_path / "bad.npz", model_identity(trained), arrays["features"].shape[1])


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_header_that_promises_too_much_is_refused(tmp_path, compression):
    with (
        zipfile.ZipFile(tmp_path / "a.npz", "w", compression) as archive,
        archive.open("paths.npy", "w") as file,
    ):
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (10**13,)}
        )
    with pytest.raises(reidjax.UserError, match="not of the size"):
        read_embeddings(tmp_path / "a.npz", {}, 8)


@pytest.mark.parametrize("few_pairs", [np.inf, 0], ids=["host", "device"])
def test_one_damaged_row_is_noticed(few_pairs, monkeypatch):
    monkeypatch.setattr(searching, "FEW_PAIRS", few_pairs)
    gallery = unit_rows(np.random.default_rng(0), 5000, 8)
    gallery[4321, 3] = np.nan
    with pytest.raises(reidjax.UserError, match="damaged"):
        search(gallery[:1], gallery, 1)


def test_mistakes_are_named_and_write_nothing(trained, queries, arrays, command, tmp_path):
    whole, cut, page = tmp_path / "whole.npz", tmp_path / "cut.npz", tmp_path / "old.html"
    np.savez(whole, **arrays)
    np.savez(tmp_path / "foreign.npz", x=[1])
    cut.write_bytes(whole.read_bytes()[:-999])
    page.write_text("<title>Search · reidjax</title>", "utf-8")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for words, message in (
        (("--gallery", cut), "not a complete file"),
        (("--gallery", tmp_path / "foreign.npz"), "paths"),
        (("--gallery", tmp_path / "gone.npz"), "gone.npz"),
        (("--query", tmp_path / "gone.jpg"), "gone.jpg"),
        (("--query", cut), "cut.npz"),
        (("--top", 0), "at least 1"),
        (("--report", whole), "must end in .html"),
    ):
        usual = ("--gallery", whole, "--query", queries[0], "--report", page)
        assert message in command("search", trained, *usual, *words, status=2).err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("embed crops --out a.npz model", "crops.*model|model.*crops"),
        ("embed model door.MP4 --out a.npz", "it is a video.*reidjax track"),
        ("search model --gallery door.MP4 --query crops", "it is a video.*reidjax track"),
    ],
)
def test_a_slip_in_the_arguments_is_named(words, message, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    version1 = Path(__file__).parent / "fixtures" / "version1"
    Path("model").symlink_to(version1 / "model")
    Path("crops").symlink_to(version1 / "poses" / "images")
    Path("door.MP4").touch()
    assert re.search(message, command(*words.split(), status=2).err)
