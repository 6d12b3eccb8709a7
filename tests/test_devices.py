import json
from pathlib import Path

import numpy as np
from runs import BY_METHOD, arguments, config, finish, spawn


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


def test_a_batch_that_the_devices_do_not_divide(data, tmp_path):
    _, error = finish(
        spawn(["-m", "reidjax", *arguments("adapt", tmp_path, "none", data)], devices=3), status=2
    )
    assert "16 images does not divide among 3 devices" in error
    assert "--config.target.people" in error
    assert "Traceback" not in error
