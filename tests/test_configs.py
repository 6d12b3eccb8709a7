import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from reidjax.config import get_config, resolve
from reidjax.reid.start import starting_model


def settings(name, overrides=None):
    return resolve(get_config(name, overrides)).settings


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


def test_a_mistake_in_a_config_file_is_named(tmp_path, command):
    (tmp_path / "mine.py").write_text("def get_config():\n    return confg\n")
    error = command("train", "--config", tmp_path / "mine.py", "--workdir", tmp_path / "run", status=2).err
    assert "mine.py failed with NameError" in error


def test_continuing_keeps_the_model_whole_unless_the_user_says_otherwise(tmp_path):
    stored = Path(__file__).parent / "fixtures" / "version1"
    (tmp_path / "mine.py").write_text(
        "from reidjax.configs import adapt\n"
        "def get_config(size):\n"
        "    config = adapt.get_config(size)\n"
        "    config.model.height, config.target.rate = 64, 0.5\n"
        "    return config\n"
    )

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
