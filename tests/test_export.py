import json
import re
import shutil
import sys
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import onnx
import pytest
from PIL import Image
from safetensors.numpy import load_file

import reidjax
from reidjax import files
from reidjax.backbones.pretrained import load_pretrained
from reidjax.backbones.resnet_backbone import ResNetBackbone
from reidjax.backbones.vit import ViTConfig
from reidjax.export import onnx_converter
from reidjax.export.check import check
from reidjax.export.onnx_file import runtime
from reidjax.reid import timm_export
from reidjax.reid.encoder import Architecture, Encoder, Preprocessing
from reidjax.reid.export import graph
from reidjax.reid.model import ReidModel

TESTS = Path(__file__).parent
VERSION1 = TESTS / "fixtures" / "version1"
FORMATS = ("onnx", "stablehlo", "timm")
VIT = ViTConfig(patch=4, width=12, depth=1, heads=3, hidden=14)
RESNET = ResNetBackbone(depths=(1, 1, 1, 1), widths=(16, 16, 16, 32), last_stride=1)
onnxruntime = runtime()


def random_model(shape, size, **architecture):
    """No weight is at its neutral value, so that none can be left out unnoticed."""
    preprocessing = Preprocessing(height=size[0], width=size[1], mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.4))
    encoder = Encoder(Architecture(backbone=shape, **architecture), preprocessing)
    shapes = jax.eval_shape(encoder.init, jax.random.key(0), np.zeros((1, *size, 3), np.uint8))
    rng = np.random.default_rng(0)
    variables = jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype(np.float32), shapes)
    variables = jax.tree.map_with_path(
        lambda path, leaf: leaf**2 if path[-1].key == "var" else leaf, variables
    )
    return ReidModel(encoder, variables)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def example(word, **names):
    """Runs the manual's example that holds `word`, and returns its features."""
    blocks = re.findall(r"```python\n(.*?)```", (TESTS.parent / "docs" / "export.md").read_text(), re.S)
    exec(next(block for block in blocks if word in block), names)
    return names["features"]


@pytest.mark.parametrize(
    ("size", "shape", "architecture"),
    [
        (
            (20, 12),
            VIT.model_copy(update={"layer_scale": True}),
            {"branches": "lower head body upper stripe2", "pooling": "class", "head_width": 0.4},
        ),
        ((4, 8), VIT, {"branches": "head upper", "head_weight": 3}),
        ((48, 32), RESNET, {"branches": "head stripe6 body", "pooling": "gem", "head_width": 0.4}),
    ],
)
def test_exports_agree_with_the_model_at_any_batch_size(size, shape, architecture, tmp_path, command):
    model = random_model(shape, size, **architecture)
    model.save(tmp_path / "model")
    for kind in FORMATS:
        assert "1.000000" in command("export", tmp_path, "--format", kind, "--out", tmp_path / kind).out
    onnx.checker.check_model(tmp_path / "onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "onnx")
    exported = jax.export.deserialize(bytearray((tmp_path / "stablehlo").read_bytes()))
    images = np.random.default_rng(1).integers(256, size=(64, *size, 3), dtype=np.uint8)
    expected = model.embed(images)
    for count in (1, 3, 64):
        (features,) = session.run(["features"], {"images": images[:count]})
        np.testing.assert_allclose(features, expected[:count], atol=2e-5)
    np.testing.assert_allclose(exported.call(images), expected, atol=2e-5)


def test_in_int8_each_blocks_attention_is_one_operator(tmp_path, command):
    random_model(ViTConfig(patch=4, width=12, depth=2, heads=3, hidden=14), (8, 8)).save(tmp_path / "model")
    command("export", tmp_path, "--format=onnx", "--precision=int8", "--out", tmp_path / "a.onnx")
    scans = [node for node in onnx.load(tmp_path / "a.onnx").graph.node if node.op_type == "Scan"]
    operators = [
        node.op_type for scan in scans for node in onnx.helper.get_node_attr_value(scan, "body").node
    ]
    assert operators.count("QAttention") == 2
    blocks = operators[operators.index("QAttention") : -operators[::-1].index("LayerNormalization")]
    assert not {"Reshape", "Transpose"} & set(blocks)


def test_a_resnets_kernels_are_stored_once_and_int8_is_refused(tmp_path, command):
    shape = RESNET.model_copy(update={"depths": (1, 1), "widths": (16, 32)})
    random_model(shape, (16, 8), branches="body head").save(tmp_path / "model")
    words = "export", tmp_path, "--format=onnx", "--out", tmp_path / "a.onnx"
    assert "use --precision float16" in command(*words, "--precision=int8", status=2).err
    command(*words)
    graph = onnx.load(tmp_path / "a.onnx").graph
    assert len({node.input[1] for node in graph.node if node.op_type == "Conv"}) == len(shape.units())
    assert (
        "four stages" in command("export", tmp_path, "--format=timm", "--out", tmp_path / "b", status=2).err
    )


@pytest.mark.parametrize("precision", ["float16", "int8"])
def test_a_backbone_with_no_norm_is_exported_in_a_lower_precision(precision, tmp_path, command):
    class Pixelwise(reidjax.OwnBackbone):
        def module(self, policy):
            return nn.Sequential([lambda x: x.reshape(-1, 3), nn.Dense(8), lambda x: x.reshape(-1, 4, 2, 8)])

    random_model(Pixelwise(width=8, stride=1), (4, 2)).save(tmp_path / "model")
    words = "export", tmp_path, "--format=onnx", "--precision", precision, "--out", tmp_path / "a.onnx"
    assert re.search(r"a cosine of (0\.99|1\.00)", command(*words).out)


def test_the_manuals_examples_run_on_a_checkpoints_exports(trained, data, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checkpoint, paths = min((trained / "checkpoints").iterdir()), sorted((data.target / "query").iterdir())
    # The second ONNX file replaces the first.
    for kind in ("onnx", "onnx", "stablehlo"):
        command("export", checkpoint, "--format", kind, "--out", f"mall.{kind}")
    expected = reidjax.load(checkpoint, "float32").embed(paths)
    np.testing.assert_allclose(example("InferenceSession", paths=paths), expected, atol=2e-5)
    images = np.stack([Image.open(path).resize((16, 32)) for path in paths[:3]])
    np.testing.assert_allclose(example("deserialize", images=images), expected[:3], atol=2e-5)


def test_timms_own_weights_come_back_as_timm_wrote_them(tmp_path, command):
    folder = TESTS / "fixtures" / "pretrained" / "timm_dinov2"
    pretrained = load_pretrained(str(folder))
    model = random_model(pretrained.backbone, (16, 16), pooling="class")
    model.variables["params"]["vit"] = pretrained.params
    model.save(tmp_path / "model")
    (out := tmp_path / "empty").mkdir()
    command("export", tmp_path, "--format=timm", "--out", out)

    ours, theirs = (load_file(each / "model.safetensors") for each in (out, folder))
    theirs["cls_token"] = theirs["cls_token"] + theirs["pos_embed"][:, :1]
    theirs["pos_embed"] = theirs["pos_embed"] * (np.arange(17) > 0)[:, None]
    assert ours.keys() == theirs.keys() - {"head.weight", "head.bias"}
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name)
    ours, theirs = (json.loads((each / "config.json").read_text())["model_args"] for each in (out, folder))
    for name in ("img_size", "patch_size", "embed_dim", "depth", "num_heads", "global_pool"):
        assert ours[name] == theirs[name]


@pytest.mark.parametrize(
    "fault",
    [
        lambda features: features[::-1],
        lambda features: features * 2,
        lambda features: features * np.nan,
    ],
    ids=["wrong above batch 1", "not unit length", "not a number"],
)
def test_the_check_finds_faults(fault):
    model = reidjax.load(VERSION1, "float32")
    assert check(graph(model), model.embed) == "a cosine of 1.000000"
    with pytest.raises(reidjax.UserError, match="differs from the model"):
        check(graph(model), lambda images: fault(model.embed(images)))


@pytest.mark.parametrize("kind", ["onnx", "timm"])
def test_a_wrong_export_is_not_written(kind, tmp_path, command, monkeypatch):
    monkeypatch.setitem(onnx_converter.ELEMENTWISE, "sub", "Add")
    monkeypatch.setattr(
        timm_export, "_branches", lambda _: {"weight": np.ones((4, 16, 16)), "bias": np.ones((4, 16))}
    )
    onnx.save(onnx.ModelProto(ir_version=9, producer_name="reidjax"), tmp_path / "out.onnx")
    before = contents(tmp_path)
    printed = command("export", VERSION1, "--format", kind, "--out", tmp_path / f"out.{kind}", status=2)
    assert "differs from the model" in printed.err
    assert contents(tmp_path) == before


def test_a_diverged_model_is_not_exported(tmp_path, command):
    model = reidjax.load(VERSION1)
    model.variables["params"]["projection"] = model.variables["params"]["projection"] * np.nan
    model.save(tmp_path / "model")
    assert (
        "not finite" in command("export", tmp_path, "--format=onnx", "--out", tmp_path / "out", status=2).err
    )
    assert not (tmp_path / "out").exists()


def test_a_full_disk_leaves_no_part_of_a_folder(tmp_path, command, monkeypatch):
    def write_bytes(path, content, original=files.write_bytes):
        if Path(path).name == "config.json":
            raise OSError("No space left on device")
        original(path, content)

    monkeypatch.setattr(files, "write_bytes", write_bytes)
    assert "No space" in command("export", VERSION1, "--format=timm", "--out", tmp_path / "out", status=2).err
    assert not contents(tmp_path)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    "out", [".", "model", "model/model.json", "model/weights.safetensors", "expected.npz"]
)
def test_nothing_of_the_input_is_overwritten(kind, out, tmp_path, command):
    run = shutil.copytree(VERSION1, tmp_path / "run")
    before = contents(run)
    assert "in use" in command("export", run, "--format", kind, "--out", run / out, status=2).err
    assert contents(run) == before


@pytest.mark.parametrize("kind", ["onnx", "stablehlo"])
def test_only_an_earlier_export_is_replaced(kind, tmp_path, command):
    out = tmp_path / f"out.{kind}"
    theirs = {
        "onnx": onnx.ModelProto(ir_version=9, producer_name="pytorch").SerializeToString(),
        "stablehlo": jax.export.export(jax.jit(lambda x: x))(np.zeros(1)).serialize(),
    }
    for content in (b"notes", theirs[kind]):
        out.write_bytes(content)
        assert "in use" in command("export", VERSION1, "--format", kind, "--out", out, status=2).err
        assert out.read_bytes() == content
    out.unlink()
    command("export", VERSION1, "--format", kind, "--out", out)
    # The file passes, so it is the model that is refused.
    assert "not exist" in command("export", "gone", "--format", kind, "--out", out, status=2).err


def test_a_missing_extra_is_named(tmp_path, command, monkeypatch):
    monkeypatch.delitem(sys.modules, "reidjax.export.onnx")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    printed = command("export", VERSION1, "--format=onnx", "--out", tmp_path / "out.onnx", status=2)
    assert 'pip install ".[onnx]"' in printed.err


def test_a_model_too_large_for_onnx_is_refused(tmp_path, command, monkeypatch):
    monkeypatch.setattr("reidjax.export.onnx.MOST_WEIGHTS", 1000)
    printed = command("export", VERSION1, "--format=onnx", "--out", tmp_path / "out.onnx", status=2)
    assert "holds 1,000" in printed.err
