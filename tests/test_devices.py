import json
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import toy
from runs import BY_METHOD, arguments, config, finish, spawn

from reidjax import parallel
from reidjax.config import NAMES, get_config, resolve
from reidjax.nn.attention import _uses_cudnn
from reidjax.nn.precision import device_policy
from reidjax.training.batch_scaling import scaled
from reidjax.training.config import Schedule
from reidjax.training.workdir import Workdir


def test_one_and_four_devices_agree(data, trained, poses, keypoint_run, tmp_path):
    """SGD's momentum is part of the state, and after the first step it is the gradient itself."""
    runs = []
    for method in BY_METHOD:
        stage = "source" if method == "supervised" else "target"
        descent = {
            f"{stage}.optimiser": "sgd",
            f"{stage}.rate": 1e-3,
            f"{stage}.warmup": 0,
            f"{stage}.rounds": 1,
        }
        noise = {
            "model.drop_path": 0.3,
            "augment.grayscale": 0.3,
            "augment.zoom": 0.2,
        }
        runs.append([config(method, trained, descent | noise), *map(str, data)])
    runs.append(
        [
            config("regcyclegan", keypoint_run, {"target.optimiser": "sgd", "detection.sharpen": "none"}),
            *map(str, poses),
        ]
    )
    script = Path(__file__).with_name("three_steps.py")
    for devices in (1, 4):
        finish(spawn([script, json.dumps(runs), tmp_path / f"{devices}.npz"], devices))
    one, four = np.load(tmp_path / "1.npz"), np.load(tmp_path / "4.npz")
    assert sorted(one) == sorted(four)
    for name, replicas in four.items():
        assert len(replicas) == 4
        assert (replicas == replicas[0]).all(), name
        # Rounding can tip one of the discriminator's ReLUs, which changes that unit's gradient by a step.
        tolerance = 1e-5 + (1e-2 if "discriminator" in name else 1e-4) * np.abs(one[name]).max()
        np.testing.assert_allclose(replicas[0], one[name][0], atol=tolerance, rtol=0, err_msg=name)
    for method in BY_METHOD:
        first, last = (
            one[f"{method} {step} ['state'].params['encoder']['vit']['summary']"] for step in (0, 2)
        )
        assert np.abs(first - last).max() > 1e-5
    assert one["regcyclegan 2 ['metrics']['gradient_norm']"] > 0


def test_a_users_batch_that_the_devices_do_not_divide(data, tmp_path, command, monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 3)
    error = command(*arguments("adapt", tmp_path, "none", data), status=2).err
    assert "16 images does not divide among 3 devices" in error
    assert "--config.target.people" in error


@pytest.mark.parametrize("name", NAMES)
def test_every_default_config_fits_any_slice(name):
    for size in ("tiny", "base"):
        *_, settings, chosen = resolve(f"{name}:{size}")
        stages = {stage: old for stage, old in settings if isinstance(old, Schedule) and old.rounds}
        for devices in range(1, 257):
            fitted, notes = scaled(settings, devices, chosen)
            assert len(notes) == sum(bool(old.batch % devices) for old in stages.values())
            for stage, old in stages.items():
                new = getattr(fitted, stage)
                assert new.batch % devices == 0 and (new == old or old.batch % devices)
                assert not old.steps or 0 <= new.steps * new.batch - old.steps * old.batch < new.batch


@pytest.mark.parametrize(
    ("name", "overrides", "expected"),
    [
        ("adapt", {}, (64, 2e-4, 150)),
        ("vitreid", {}, (64, 12e-4, None)),
        ("adapt", {"source.rate": 1e-4, "source.steps": 600}, (64, 1e-4, 600)),
        ("adapt", {"source.people": 16}, (16, 1e-4, 600)),
        ("adapt", {"source.images": 2}, (16, 1e-4, 600)),
    ],
)
def test_a_default_batch_is_scaled_with_its_rate_and_steps(name, overrides, expected):
    *_, settings, chosen = resolve(get_config(f"{name}:base", overrides))
    source = scaled(settings, 256, chosen)[0].source
    assert (source.people, source.rate, source.steps) == pytest.approx(expected)


def test_a_run_keeps_its_scaled_batch_on_fewer_devices(tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(jax, "device_count", lambda: 16)
        no_data = dict.fromkeys(["source", "target", "test", "test_images"])
        with Workdir(tmp_path, toy.Config(method="toy")).claimed(no_data):
            (tmp_path / "checkpoints").mkdir()
    assert toy.train(tmp_path)["steps"] == 1 + 2 * 6
    assert "a batch of 4 is scaled to 16 for 16 devices: source.images 4 → 16" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("capability", "dtype", "cudnn"),
    [("9.0", "bfloat16", True), ("7.5", "float32", False), ("gfx942", "bfloat16", False)],
)
def test_each_gpu_gets_what_it_can_run(capability, dtype, cudnn, monkeypatch):
    monkeypatch.setattr(parallel, "platform", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(compute_capability=capability)])
    policy = device_policy("auto")
    assert (policy.dtype, _uses_cudnn(64, policy)) == (dtype, cudnn)
