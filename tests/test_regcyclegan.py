"""The joint step, and runs of the method."""

import itertools
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from runs import (
    assert_same_weights,
    keypoint_arguments,
    keypoint_config,
    last_stage,
    metrics,
    typed_config,
    write_resnet,
)
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import reidjax
from reidjax import parallel
from reidjax.data.pipeline import batches
from reidjax.data.synthetic import JOINTS
from reidjax.keypoints.networks.cyclegan import spectrally_normalised
from reidjax.replicas import one_replica, replicate
from reidjax.training.steps import compile_steps

PLAIN = {"detection.source": 0, "detection.target": 0}


def joint_stage(poses, start, settings):
    return last_stage(typed_config(keypoint_config(start, settings)), *poses)


@pytest.fixture(scope="module")
def history(poses, keypoint_run):
    """The state before each of 31 steps."""
    stage, (state, constants, _) = joint_stage(
        poses, keypoint_run, {"target.steps": 30, "detection.lag": 0.1}
    )
    states, steps = [jax.device_get(state)], compile_steps(stage, 0)
    replicas, constants = replicate((state, constants))
    for batch in batches(stage.streams({}, (0,)), range(30)):
        replicas, _ = steps(replicas, constants, batch, np.zeros((1, 2), np.float32))
        states.append(jax.device_get(one_replica(replicas)))
    return states


def test_each_discriminator_weight_has_a_spectral_norm_near_1(history):
    for state in (history[0], history[-1]):
        for domain, params in state.params["discriminators"].items():
            layers = spectrally_normalised(params, state.buffers["vectors"][domain])[0].values()
            assert len(layers) == 5
            for layer in layers:
                matrix = np.reshape(layer["kernel"], (-1, layer["kernel"].shape[-1]))
                # Power iteration comes at the largest singular value from below.
                assert 0.9999 < np.linalg.svd(matrix, compute_uv=False)[0] < 1.1


def test_teachers_follow_equation_5(history):
    beta = 1 - 1 / (0.1 * 30)
    for before, after in itertools.pairwise(history[:6]):
        parts = (before.buffers["teachers"], after.params["students"], after.buffers["teachers"])
        assert set(after.buffers["teachers"]) == {"source", "target"}
        for old, student, new in zip(*map(jax.tree.leaves, parts), strict=True):
            np.testing.assert_allclose(new, beta * old + (1 - beta) * student, atol=1e-6)
            assert np.abs(new - student).max() > 1e-6


def test_the_pool_holds_the_latest_translations(history):
    before, after = (state.buffers["pools"]["target"] for state in history[-2:])
    assert np.array_equal(after[4:], before[:-4]) and after.std((1, 2, 3)).min() > 1


def test_the_model_is_the_targets_teacher(poses, keypoint_run, history):
    stage, state = joint_stage(poses, keypoint_run, {})
    published = stage.model(state._replace(train=history[-1])).variables["params"]["detector"]
    jax.tree.map(np.testing.assert_array_equal, published, history[-1].buffers["teachers"]["target"])


def test_a_mirror_image_gets_the_teachers_heatmaps_mirrored(poses, keypoint_run, history):
    stage, _ = joint_stage(poses, keypoint_run, {})
    image = stage.data["target"].pixels[0]
    plain, mirrored = jax.jit(stage.teacher_heatmaps, static_argnums=0)(
        "target", history[-1], np.stack([image, image[:, ::-1]])
    )
    left, right = map(JOINTS.index, ("left_wrist", "right_wrist"))
    np.testing.assert_allclose(plain[:, ::-1, left], mirrored[..., right], atol=1e-5)
    assert np.abs(plain[..., left] - plain[..., right]).max() > 0.01


def test_a_pretrained_encoder_keeps_its_statistics_and_its_frozen_stages(poses, tmp_path):
    tensors = load_file(write_resnet(tmp_path) / "model.safetensors")
    settings = {"model.encoder": tmp_path, "model.encoder_stages": 2, "fine_tuning.frozen": 1}
    settings |= {"source.rounds": 1, "source.optimiser": "sgd", "source.rate": 1}
    stage, state = last_stage(typed_config(keypoint_config("none", settings)), poses.source, None)
    [batch] = batches(stage.streams({}, (0,)), range(1))
    stepped, _ = compile_steps(stage, 0)(*replicate(state[:2]), batch, np.zeros((1, 2), np.float32))
    variables = stage.model(state._replace(train=one_replica(stepped))).variables
    params, statistics = (variables[name]["detector"]["resnet"] for name in ("params", "batch_stats"))
    layers = {
        "stem": "conv1",
        "stage0_block0_conv1": "layer1.0.conv2",
        "stage1_block0_conv0": "layer2.0.conv1",
    }
    assert [
        np.array_equal(params[unit]["conv"]["kernel"], tensors[f"{layer}.weight"].transpose(2, 3, 1, 0))
        for unit, layer in layers.items()
    ] == [True, True, False]
    assert np.array_equal(
        statistics["stage1_block0_conv0"]["norm"]["var"], tensors["layer2.0.bn1.running_var"]
    )
    rates = flatten_dict(stage._rate_scales(variables["params"] | {"generator": {"stem": 0}}))
    assert {path[:2] for path, rate in rates.items() if not rate} == {("detector", "resnet")}
    assert stage.data["source"].weights is None, "with no target, the source is cropped as it is"


def test_each_loss_reaches_only_the_networks_it_should(poses, keypoint_run, history):
    stage, _ = joint_stage(poses, keypoint_run, {"detection.sharpen": 0, "detection.extra_batches": 2})
    [batch] = batches(stage.streams({}, (0,)), range(1))

    def reach(state, batch):
        def losses(params, teachers):
            return stage.objective(
                state.replace(buffers=state.buffers | {"teachers": teachers}), batch, jax.random.key(0)
            )(params)[0]

        values, back = jax.vjp(losses, state.params, state.buffers["teachers"])
        picks = dict(zip(values, np.eye(len(values), dtype=np.float32), strict=True))
        params, teachers = jax.lax.map(back, picks)
        return values, params | {"teachers": teachers}

    values, gradients = jax.pmap(reach, parallel.AXIS)(
        replicate(history[-1]), jax.tree.map(lambda leaf: leaf[:, 0], batch)
    )
    reached = {
        loss: {
            f"{domain} {group}"
            for group, networks in gradients.items()
            for domain, network in networks.items()
            if any(np.asarray(leaf)[0, row].any() for leaf in jax.tree.leaves(network))
        }
        for row, loss in enumerate(sorted(values))
    }
    both = {"source generators", "target generators"}
    assert reached == {
        "source_discriminator": {"source discriminators"},
        "target_discriminator": {"target discriminators"},
        "source_generator": {"source generators"},
        "target_generator": {"target generators"},
        "source_cycle": both,
        "target_cycle": both,
        "source_heatmaps": both | {"source students"},
        "source_consistency": both | {"source students"},
        "target_heatmaps": {"target generators", "target students"},
        "target_consistency": {"target students"},
    }


def test_a_run_learns_and_shows_its_translations(keypoint_run, poses, tmp_path, command):
    scores = metrics(keypoint_run)["scores"]
    assert list(scores) == ["source only", "adapted"]
    untrained = command(*keypoint_arguments(tmp_path, "none", poses, {"target.rounds": 0}))
    assert "starting model" in untrained.out
    assert scores["adapted"]["pck"] > metrics(tmp_path)["scores"]["starting model"]["pck"] + 15
    events = EventAccumulator(str(keypoint_run)).Reload()
    [picture] = events.Images("target/samples")
    assert (picture.height, picture.width) == (3 * 32, 8 * 16)
    assert events.Scalars("test/f1")[-1].value == pytest.approx(scores["adapted"]["f1"])
    assert "left_ankle" in (keypoint_run / "report.html").read_text()


def test_the_targets_joints_change_no_weight(poses, keypoint_run, tmp_path, command):
    scrambled = shutil.copytree(poses.target, tmp_path / "scrambled")
    content = json.loads((scrambled / "train.json").read_text())
    for person in content["annotations"]:
        person["keypoints"] = [30, 60, 2] * 14
    (scrambled / "train.json").write_text(json.dumps(content))
    (scrambled / "test.json").unlink()
    command(*keypoint_arguments(tmp_path / "a", keypoint_run, poses))
    assert (
        "no labelled test set"
        in command(*keypoint_arguments(tmp_path / "b", keypoint_run, poses._replace(target=scrambled))).out
    )
    assert_same_weights(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize(
    ("settings", "outcomes", "losses"),
    [
        (
            {"labels": "target", "source.rounds": 1},
            ["starting model", "target only"],
            {"source/target_heatmaps"},
        ),
        (
            {"labels": "both", "source.rounds": 1, "target.rounds": 0},
            ["starting model", "mixed"],
            {"source/source_heatmaps", "source/target_heatmaps"},
        ),
        (
            PLAIN | {"retrain.rounds": 1, "model.generator_blocks": 0, "translation.squared": True},
            ["starting model", "before retraining", "retrained"],
            {"retrain/source_heatmaps"},
        ),
    ],
)
def test_the_papers_comparisons_are_overrides(
    settings, outcomes, losses, poses, keypoint_run, tmp_path, command
):
    command(*keypoint_arguments(tmp_path, keypoint_run, poses, settings))
    scores = metrics(tmp_path)["scores"]
    assert list(scores) == outcomes
    assert {
        tag for tag in EventAccumulator(str(tmp_path)).Reload().Tags()["scalars"] if "heatmaps" in tag
    } == losses
    if "retrained" in scores:
        assert scores["before retraining"] == scores["starting model"]
        assert "block0" not in reidjax.load(tmp_path).variables["params"]["generator"]


def test_what_cannot_be_trained_is_refused(poses, data, trained, tmp_path, command):
    def refusal(start, sets, settings=None):
        return command(*keypoint_arguments(tmp_path, start, sets, settings), status=2).err

    assert "--source, which needs COCO keypoint JSON" in refusal("none", data)
    assert "--target, which needs COCO keypoint JSON" in refusal(
        "none", poses._replace(target=None), {"labels": "both"}
    )
    assert "Retraining needs" in refusal("none", poses._replace(target=None), {"retrain.rounds": 1})
    assert "of the kind 'reid'" in refusal(trained, poses)
    vit = Path(__file__).parent / "fixtures/pretrained/timm_vit"
    assert "which is no ResNet" in refusal("none", poses, {"model.encoder": vit})
    assert "multiples of 8" in refusal("none", poses, {"model.width": 20})
