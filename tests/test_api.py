"""The Python API, the programs in examples/, and the reference that is generated from the code."""

import asyncio
import json
import runpy
import shlex
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest
from runs import BY_METHOD, SMALL, metrics

import reidjax
from reidjax.backbones import own
from reidjax.cli import COMMANDS, _split_overrides, main, make_parser
from reidjax.cli.examples import EXAMPLES
from reidjax.config import resolve
from reidjax.config_dict import override
from reidjax.reid.start import starting_model

ROOT, VERSION1 = Path(__file__).parents[1], Path(__file__).parent / "fixtures" / "version1"


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def shrink_runs(monkeypatch, tmp_path, settings):
    """Makes a program's runs as small as the other tests', whose compiled programs they then share."""
    train = reidjax.train

    def shrunk(config, **data):
        for name, value in (SMALL | settings).items():
            override(config, name, value)
        return train(config, **data)

    monkeypatch.setattr("reidjax.api.train", shrunk)
    monkeypatch.chdir(tmp_path)


def test_arrays_train_in_a_notebook(tmp_path, monkeypatch):
    shrink_runs(monkeypatch, tmp_path, {"source.rounds": 1})

    async def cell():
        return example("arrays")

    # A notebook's cell runs inside an event loop, and a web application's off the main thread.
    with ThreadPoolExecutor(1) as thread:
        names = thread.submit(asyncio.run, cell()).result()
    assert names["scores"].map == metrics(tmp_path / "runs" / "arrays")["scores"]["supervised"]["map"]
    np.testing.assert_allclose(names["features"], names["model"].embed(names["images"]), atol=1e-5)


def test_a_sweep_ends_in_a_table(data, trained, tmp_path, monkeypatch, capsys):
    shrink_runs(monkeypatch, tmp_path, BY_METHOD["adapt"] | {"target.rounds": 0})
    monkeypatch.setattr(sys, "argv", ["sweep.py", str(trained), str(data.target)])
    example("sweep")
    _, *rows = map(str.split, capsys.readouterr().out.splitlines())
    assert len(rows) == 2
    for temperature, score, _ in rows:
        run = tmp_path / "runs" / "sweep" / temperature
        assert json.loads((run / "config.json").read_text())["contrast"]["temperature"] == float(temperature)
        assert score == f"{metrics(run)['scores']['starting model']['map']:.1f}"


def test_a_method_a_loss_and_a_backbone_of_ones_own(data, tmp_path, command, monkeypatch):
    for file in (ROOT / "examples").glob("own_*.py"):
        assert len(Path(shutil.copy(file, tmp_path)).read_text().splitlines()) < 40
    (tmp_path / "all.py").write_text(
        "import own_backbone, own_loss, own_method\n"
        "def get_config(size):\n"
        "    config = own_method.get_config(size)\n"
        "    config.model = own_backbone.get_config(size).model\n"
        "    config.loss = own_loss.get_config(size).loss\n"
        "    return config\n"
    )
    settings = {"source.rounds": 1, "model.branches": "body", "model.backbone.width": 16, "penalty": 0.5}
    run = tmp_path / "run"
    words = ["train", "--config", tmp_path / "all.py", "--source", data.source, "--workdir", run]
    words += [f"--config.{name}={value}" for name, value in (SMALL | settings).items()]
    assert "all.py:tiny on 1 × cpu" in command(*words).err.splitlines()[0]
    logged = {name for line in (run / "metrics.jsonl").read_text().splitlines() for name in json.loads(line)}
    assert {"source/camera", "source/source_metric"} <= logged and "source/source_triplet" not in logged
    assert "resuming" in command(*words).err
    assert "ConvNet(width=16" in command(*words, "--config.model.backbone.width=8", status=2).err
    file = tmp_path / "own_loss.py"
    file.write_text(file.read_text().replace("positives + negatives", "positives - 2 * negatives"))
    monkeypatch.delitem(sys.modules, "own_loss")
    assert "loss, backbone or method has changed" in command(*words, status=2).err

    # A process that has not imported the class is told so, and nothing is imported on the model's word.
    monkeypatch.setattr(own, "_DEFINED", {})
    error = command("evaluate", run, data.source, status=2).err
    assert "--backbone FILE.py" in error and "damaged" not in error
    words = "evaluate", run, data.source, "--json", "--precision", "float32"
    scores = json.loads(command(*words, "--backbone", tmp_path / "own_backbone.py").out)
    assert scores == metrics(run)["scores"]["source only"]
    assert "no ConvNet" in command("export", run, "--format", "timm", "--out", tmp_path / "t", status=2).err


def test_a_model_cannot_name_code_to_run(tmp_path):
    model = shutil.copytree(VERSION1 / "model", tmp_path / "model")
    card = json.loads((model / "model.json").read_text())
    card["architecture"]["backbone"] = {"class": "this.s"}
    (model / "model.json").write_text(json.dumps(card))
    with pytest.raises(reidjax.UserError, match="Import that class"):
        reidjax.load(model)
    assert "this" not in sys.modules


def test_a_backbone_of_ones_own_is_checked_and_takes_pretrained_weights():
    class Patches(reidjax.OwnBackbone):
        width: int = 3
        stride: int = 8
        statistics: bool = False

        def module(self, policy):
            return nn.Sequential([nn.Conv(3, (8, 8), 8), *[nn.BatchNorm(False)] * self.statistics])

        def initial(self, params):
            return {"layers_0": {"kernel": np.tile(np.eye(3) / 64, (8, 8, 1, 1)), "bias": np.zeros(3)}}

    def model(backbone, weights=None):
        shape = {"model.backbone": backbone, "model.weights": weights, "model.branches": "head"}
        return starting_model(resolve(reidjax.get_config("supervised", SMALL | shape)).settings)

    type("Patches", (reidjax.OwnBackbone,), {"__module__": __name__})
    images, averaging = np.random.default_rng(0).integers(0, 256, (2, 32, 16, 3), np.uint8), model(Patches())
    assert own.defined("Patches") is Patches
    colours = images[:, :8].mean((1, 2)) - 127.5
    expected = colours / np.linalg.norm(colours, axis=1, keepdims=True)
    np.testing.assert_allclose(jax.jit(averaging.apply)(averaging.variables, images), expected, atol=1e-4)
    for given, message in [
        ([Patches(stride=4)], "stride and width promise"),
        ([Patches(statistics=True)], "GroupNorm"),
        ([Patches(), "timm/vit"], "Set it to None"),
        ([Patches(), VERSION1], "another backbone"),
    ]:
        with pytest.raises(reidjax.UserError, match=message):
            model(*given)


def test_fine_tuning_shows_the_score_that_it_started_from(data, trained, tmp_path):
    config = reidjax.get_config("supervised", SMALL | {"model.weights": trained, "source.rounds": 1})
    reidjax.train(config, data.source, workdir=tmp_path)
    before, after = metrics(tmp_path)["scores"].items()
    assert before == ("starting model", metrics(trained)["scores"]["supervised"]) and after[0] == "supervised"


@pytest.mark.parametrize("folder", [VERSION1, VERSION1 / "keypoints"])
def test_apply_takes_uint8_of_the_models_size_alone(folder):
    model = reidjax.load(folder)
    images = np.zeros((1, *model.size, 3), np.uint8)
    assert jax.eval_shape(model.apply, model.variables, images).shape[0] == 1
    for wrong in (images / 255, images[:, 8:], images[0]):
        with pytest.raises(reidjax.UserError, match="uint8 RGB images of shape"):
            jax.jit(model.apply)(model.variables, wrong)


def test_the_api_and_its_version_are_visible(capsys):
    assert {"train", "evaluate", "get_config", "load", "__version__"} <= set(dir(reidjax))
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"reidjax {reidjax.__version__}\n"


def test_every_command_has_examples_that_parse():
    parser = make_parser()
    for module in COMMANDS:
        name = module.__name__.rpartition(".")[2]
        for line in EXAMPLES[name]:
            words, overrides = _split_overrides([name, *shlex.split(line)])
            arguments = parser.parse_args(words)
            assert arguments.run is module.run
            if overrides:
                reidjax.get_config(arguments.config, overrides)


def test_the_reference_is_current():
    for file, text in runpy.run_path(str(ROOT / "docs" / "reference.py"))["pages"]().items():
        assert file.read_text(encoding="utf-8") == text, "Run `make reference`."
