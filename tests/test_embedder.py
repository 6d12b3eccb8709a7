"""ONNX files as trackers feed them, and as MODEL."""

import ast
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import onnx
import pytest
import supervision
from PIL import Image

import reidjax
from reidjax import api
from reidjax.export.onnx_file import runtime
from reidjax.export.usage import usage
from reidjax.reid import export
from reidjax.reid.embedder import load_embedder

VERSION1 = Path(__file__).parent / "fixtures" / "version1"
IMAGES = np.random.default_rng(0).integers(256, size=(5, 48, 24, 3), dtype=np.uint8)
PLANES = IMAGES.transpose(0, 3, 1, 2).astype(np.float32)
MEAN, STD = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
# Each tool's input, the precision that is tried with it, and the largest distance to the model's features.
FORMS = {
    "reidjax": (IMAGES, "int8", 0.2),
    "boxmot": ((PLANES / 255 - MEAN) / STD, "float32", 1e-4),
    "ultralytics": (PLANES / 255, "float16", 0.04),
    "deepstream": (PLANES, "float32", 1e-4),
}


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp('Zoë\'s "site" #1')
    for tool, (_, precision, _) in FORMS.items():
        api.export(VERSION1, "onnx", folder / f"{tool}.onnx", tool, precision)
    return {tool: folder / f"{tool}.onnx" for tool in FORMS}


@pytest.fixture(scope="module")
def model():
    return reidjax.load(VERSION1, "float32")


@pytest.mark.parametrize("tool", FORMS)
def test_a_file_takes_what_its_tool_feeds_and_serves_as_a_model(tool, exports, model):
    fed, precision, distance = FORMS[tool]
    onnx.checker.check_model(exports[tool], full_check=True)
    session, embedder = runtime().InferenceSession(exports[tool]), reidjax.load(exports[tool])
    assert session.get_inputs()[0].shape == ["batch", *fed.shape[1:]]
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["reidjax.for"], metadata["reidjax.precision"]) == (tool, precision)
    assert str(fed.dtype) in metadata["reidjax.input"]
    for features in (session.run(None, {"images": fed})[0], embedder.embed(IMAGES)):
        assert features.dtype == np.float32
        assert np.linalg.norm(features - model.embed(IMAGES), axis=1).max() < distance
    assert (embedder.size, embedder.dimensions, embedder.identity) == (model.size, 64, model.identity)
    assert embedder.embed([]).shape == (0, 64)


def test_graphs_use_the_fused_operators_and_none_that_opencv_4_cannot_batch(exports):
    operators = {node.op_type for node in onnx.load(exports["boxmot"]).graph.node}
    assert {"Gelu", "Softmax", "LayerNormalization"} <= operators
    assert not operators & {"Shape", "Expand", "Unsqueeze"}


@pytest.mark.parametrize(("tool", "kind"), [("reidjax", "INT8"), ("ultralytics", "FLOAT16")])
def test_the_weights_have_the_precision(tool, kind, exports):
    [patches] = [each for each in onnx.load(exports[tool]).graph.initializer if each.dims == [192, 16]]
    assert onnx.TensorProto.DataType.Name(patches.data_type) == kind


def test_in_int8_an_image_does_not_depend_on_its_batch_in_any_program(exports):
    session, images = runtime().InferenceSession(exports["reidjax"]), np.stack([IMAGES[0] // 2, *IMAGES])
    alone = [session.run(None, {"images": image[None]})[0][0] for image in images]
    np.testing.assert_array_equal(session.run(None, {"images": images})[0], alone)


def test_the_printed_lines_keep_a_path_as_text(exports):
    lines = {tool: usage(path)[2:] for tool, path in exports.items()}
    assert shlex.split(lines["reidjax"][0])[2] == str(exports["reidjax"])
    assert ast.parse("\n".join(lines["boxmot"])).body[1].value.keywords[0].value.value == str(
        exports["boxmot"]
    )
    ultralytics, deepstream = (
        {
            key.strip(): json.loads(value)
            for key, value in (line.split(": ", 1) for line in each if ": " in line)
        }
        for each in (lines["ultralytics"], lines["deepstream"])
    )
    assert (ultralytics["model"], ultralytics["with_reid"]) == (str(exports["ultralytics"]), True)
    assert (deepstream["onnxFile"], deepstream["inferDims"]) == (str(exports["deepstream"]), [3, 48, 24])
    assert (deepstream["netScaleFactor"], deepstream["offsets"], deepstream["keepAspc"]) == (1, [0, 0, 0], 0)


def test_embed_and_search_start_no_jax_and_the_model_searches_what_its_export_stored(
    exports, tmp_path, command
):
    images, stored = VERSION1 / "poses" / "images", tmp_path / "a.npz"
    script = "import sys, reidjax.cli; sys.exit(reidjax.cli.main() or 'jax' in sys.modules)"
    for words in (
        ["embed", exports["boxmot"], images, "--out", stored],
        ["search", exports["reidjax"], "--gallery", stored, "--query", images],
    ):
        subprocess.run([sys.executable, "-c", script, *words], check=True)
    for name in (VERSION1, exports["reidjax"]):
        printed = command("search", name, "--gallery", stored, "--query", images, "--top=1", "--json")
        for result in json.loads(printed.out)["results"]:
            assert [result["matches"][0]["path"]] == result["query"]


def test_an_export_scores_as_its_model_does(exports, model, data, command):
    scores = json.loads(command("evaluate", exports["deepstream"], data.target, "--json").out)
    assert scores["map"] == pytest.approx(reidjax.evaluate(model, data.target).map, abs=0.1)


def test_each_precision_has_its_own_bound(tmp_path, command, monkeypatch):
    monkeypatch.setitem(export.LEAST_COSINE, "int8", export.LEAST_COSINE["float32"])
    words = "export", VERSION1, "--format=onnx", "--out", tmp_path / "a.onnx", "--precision=int8"
    assert "Leave --precision out" in command(*words, status=2).err
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("folder", "options", "message"),
    [
        ("model", "--format=timm --out=a --for=boxmot", "ReID model with --format onnx"),
        ("keypoints", "--format=onnx --out=a --precision=int8", "ReID model with --format onnx"),
        ("model", "--format=onnx --out=a --for=boxmot", "must end in .onnx"),
        ("model", "--format=onnx --out=a --for=deepstream --precision=int8", "Use --precision float16"),
    ],
)
def test_options_that_would_give_a_useless_file(folder, options, message, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in command("export", VERSION1 / folder, *options.split(), status=2).err


def test_a_file_without_metadata_is_tied_to_its_own_embeddings(exports, tmp_path):
    old = onnx.load(exports["reidjax"])
    del old.metadata_props[:]
    identities = []
    for name in ("a", "b"):
        old.doc_string = name
        onnx.save(old, tmp_path / name)
        identities.append(load_embedder(tmp_path / name).identity)
    assert identities[0] != identities[1]
    assert load_embedder(shutil.copy(tmp_path / "a", tmp_path / "c")).identity == identities[0]


def test_files_that_cannot_serve_are_named(exports, tmp_path, command):
    ours = exports["boxmot"].read_bytes()
    for content, message in [
        (ours.replace(b"reidjax", b"pytorch", 1), "not an ONNX file that reidjax wrote"),
        (b"", "not an ONNX file that reidjax wrote"),
        (ours[: len(ours) // 2], "damaged"),
        (ours.replace(b"boxmot", b"future"), "newer reidjax"),
        (ours.replace(b"features", b"keypoint"), "keypoint model"),
    ]:
        (tmp_path / "a.onnx").write_bytes(content)
        printed = command("embed", tmp_path / "a.onnx", VERSION1, "--out", tmp_path / "a.npz", status=2)
        assert message in printed.err
    with pytest.raises(reidjax.UserError, match="exported in int8"):
        load_embedder(exports["reidjax"], "float32")


@pytest.mark.parametrize("kind", ["folder", "onnx"])
def test_extract_embeddings_gives_each_box_a_row(kind, exports, model):
    embedder = model if kind == "folder" else load_embedder(exports["boxmot"])
    frame = np.hstack(IMAGES)
    boxes = np.array([[24, 0, 48, 48], [500, 0, 600, 48], [-9, -9, 24, 99], [96, 0, 120, 48]], float)
    expected = model.embed(IMAGES[[1, 0, 0, 4]]) * np.array([1, 0, 1, 1])[:, None]
    for given in ((supervision.Detections(boxes), frame[..., ::-1]), (boxes, Image.fromarray(frame))):
        np.testing.assert_allclose(embedder.extract_embeddings(*given), expected, atol=2e-5)
    assert embedder.extract_embeddings(supervision.Detections.empty(), frame).shape == (0, 64)
    with pytest.raises(reidjax.UserError, match="0 to 1"):
        embedder.extract_embeddings([[0.1, 0.1, 0.5, 0.9]], frame)


def test_no_number_of_boxes_makes_the_tracker_compile(model, caplog):
    tracker, frame = reidjax.Tracker(model, frame_rate=10), np.hstack(IMAGES)
    with jax.log_compiles():
        for count in (1, 0, 3, 6, 37):
            assert len(tracker.update(frame, [[left, 0, left + 20, 40] for left in range(count)])) == count
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
        assert "Compiling" in caplog.text
