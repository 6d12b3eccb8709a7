import copy
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from runs import RESNET

import reidjax
from reidjax.config import get_config, resolve
from reidjax.reid.start import starting_model


def settings(name, overrides=None):
    return resolve(get_config(name, overrides)).settings


def config_file(folder, line):
    (folder / "mine.py").write_text(
        "from reidjax.configs import adapt\n"
        "def get_config(size):\n"
        "    config = adapt.get_config(size)\n"
        f"    {line}\n"
        "    return config\n"
    )
    return folder / "mine.py"


@pytest.mark.parametrize("size", ["tiny", "small", "base"])
@pytest.mark.parametrize("name", ["adapt", "calibrate", "vitreid", "adversarial", "supervised"])
def test_every_named_config_is_valid(name, size):
    config = settings(f"{name}:{size}", {"seed": "3"})
    assert (config.method, config.seed) == (name, 3)
    assert size in config.model.weights


@pytest.mark.parametrize("size", ["tiny", "small", "base"])
def test_the_keypoint_config_is_valid(size):
    config = settings(f"regcyclegan:{size}", {"seed": "3", "model.widths": "(8, 16)"})
    assert (config.seed, config.model.widths, config.labels) == (3, (8, 16), "source")


def test_help_does_not_import_jax():
    lines = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "reidjax", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in lines.stderr.splitlines()}
    assert "reidjax.cli" in imported
    assert not imported & {"jax", "numpy"}


@pytest.mark.parametrize(("weights", "depth"), [("pretrained/timm_vit", 1), ("version1", 2)])
def test_depth_cuts_pretrained_weights_but_no_trained_model(weights, depth):
    overrides = {"model.weights": str(Path(__file__).parent / "fixtures" / weights), "model.depth": "1"}
    config = settings("adapt:tiny", overrides | {"model.scratch.depth": "5"})
    assert (
        sum(name.startswith("block") for name in starting_model(config).variables["params"]["vit"]) == depth
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("confg.seed = 1", "mine.py failed with NameError at line 4"),
        ("config.target.lr = 1", "at line 4: There is no setting 'lr'. Did you mean 'rate'?"),
        ("config.batch_size = 1", "'source.images' or 'source.people' or 'target.images'"),
        ("config.contrast = {'temperatur': 1}", "Did you mean 'contrast.temperature'?"),
        ("config.seed = = 1", "line 4"),
        ("config.method = print", "no such method"),
        ("config = None", "returns a config"),
    ],
)
def test_a_mistake_in_a_config_file_is_named(line, message, tmp_path, command):
    assert message in command("config", config_file(tmp_path, line), status=2).err


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("lr", "'source.rate' or 'target.rate'"),
        ("target.batch_size", "'target.images' or 'target.people'"),
        ("source.epochs", "'source.rounds' or 'source.passes'"),
        ("temperature", "'contrast.temperature'"),
    ],
)
def test_the_fields_words_lead_to_our_settings(name, hint, command):
    assert f"Did you mean {hint}?" in command("config", f"--config.{name}=1", status=2).err


def test_a_config_is_whole_and_locked():
    config = reidjax.get_config("adapt:small")
    assert config.is_locked and config.to_dict() == resolve(config).settings.model_dump()
    with pytest.raises(AttributeError, match="Did you mean 'temperature'"):
        config.contrast.temprature = 0.07
    config.target.passes, config.model.branches, config.model.weights = 0.5, ["body"], Path("folder")
    found = resolve(config).settings
    assert (found.target.passes, found.model.branches, found.model.weights) == (0.5, ("body",), "folder")


def test_overrides_reach_references_and_groups_that_a_file_has_replaced(tmp_path, command):
    file = config_file(
        tmp_path, "config.target.rate = config.source.get_ref('rate') * 2; config.augment = {'flip': 0}"
    )
    words = "config", f"{file}:small", "--config.source.rate=1e-3", "--config.augment.erase", "0.25"
    values = json.loads(command(*words, "--json").out)
    assert (values["target"]["rate"], values["model"]["height"]) == (2e-3, 256)
    assert [values["augment"][name] for name in ("flip", "erase", "zoom")] == [0, 0.25, 0]
    assert re.search(r"^target\.rate +0\.002 +The peak learning rate", command(*words).out, re.M)
    assert resolve(values).settings.model_dump(mode="json") == values


def test_another_method_brings_its_own_defaults():
    found = settings("adapt:tiny", {"method": "vitreid"})
    assert found.clustering == settings("vitreid:base").clustering


def test_a_chosen_share_decides_eps_unless_that_is_chosen_too():
    assert settings("vitreid:tiny", {}).clustering.eps == 0.5
    found = settings("vitreid:tiny", {"clustering.share": "0.01"})
    assert (found.clustering.share, found.clustering.eps) == (0.01, None)
    for each in (found, settings("vitreid:tiny", {})):
        assert resolve(each.model_dump()).settings == each
    both = settings("vitreid:base", {"clustering.share": "0.01", "clustering.eps": "0.4"})
    assert both.clustering.eps == 0.4


def test_from_python_a_continued_model_yields_only_to_what_was_assigned():
    config = reidjax.get_config("adapt:base")
    config.model.weights = Path(__file__).parent / "fixtures" / "version1"
    config.model.height, config.source.rate = config.model.height, config.source.rate
    for each in (config, copy.deepcopy(config), pickle.loads(pickle.dumps(config))):
        found = resolve(each).settings
        assert (found.model.height, found.model.width) == (256, 24)
        assert (found.source.rate, found.target.rate) == (1e-4, settings("adapt:tiny").target.rate)
    assert config.model.width == 128


def test_a_resnet_gets_one_rate_at_every_size_and_keeps_its_last_stride(tmp_path):
    starting_model(settings("adapt:tiny", {"model.weights": RESNET, "model.last_stride": "2"})).save(tmp_path)
    for weights, stride in (("timm/resnet50.a1_in1k", 1), (RESNET, 1), (tmp_path, 2)):
        found = settings("adapt:base", {"model.weights": weights})
        assert (found.source.rate, found.model.last_stride) == (4e-4, stride)
    assert settings("adapt:tiny", {"model.weights": RESNET}).target.optimiser == "adamw"


@pytest.mark.parametrize(
    ("name", "folder", "optimiser"),
    [
        ("lab/activity-r50", RESNET, "adamw"),
        ("vit/resnet", None, "adamw"),
        ("lab/vit-taught-by-resnet", RESNET.parents[1] / "pretrained" / "timm_vit", "muon"),
        ("facebook/dino-vits16", None, "muon"),
    ],
)
def test_the_hub_is_asked_for_a_config_only_where_a_name_does_not_tell(name, folder, optimiser, monkeypatch):
    asked = []

    def download(_, allow_patterns, **__):
        asked.extend(allow_patterns)
        return folder

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert settings("adapt:tiny", {"model.weights": name}).target.optimiser == optimiser
    assert asked == ["config.json"] * bool(folder)


def test_continuing_keeps_the_model_whole_unless_the_user_says_otherwise(tmp_path):
    stored = Path(__file__).parent / "fixtures" / "version1"
    config_file(tmp_path, "config.model.height, config.target.rate = 64, 0.5")

    def config(name, **overrides):
        return settings(name, {"model.weights": str(stored), "precision": "float32"} | overrides)

    expected = np.load(stored / "expected.npz")
    features = starting_model(config("adapt:base")).embed(expected["images"])
    np.testing.assert_allclose(features, expected["features"], atol=1e-5)
    assert config("adapt:base").target.rate == config("adapt:tiny").target.rate
    for own in (
        config(f"{tmp_path / 'mine.py'}"),
        config("adapt", **{"model.height": "64", "target.rate": "0.5"}),
    ):
        assert (own.model.height, own.model.width, own.target.rate) == (64, 24, 0.5)
