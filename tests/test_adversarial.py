import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from runs import arguments, config, experiment, metrics, typed_config, weights
from scipy.special import log_softmax

from reidjax.nn.reversal import reversal_ramp, reverse_gradient
from reidjax.reid.losses.alignment import domain_loss
from reidjax.reid.methods.adversarial import Alignment, Discriminator, alignment_losses
from reidjax.training.log import read_scalars


@pytest.mark.parametrize("transform", [lambda f: jax.jit(jax.vmap(f)), jax.pmap])
def test_reversal_is_the_identity_forward_and_negative_backward(transform):
    x, strength = jnp.array([[1.0, -2, 3]]), jnp.array([0.3])
    value, gradient = transform(jax.value_and_grad(lambda x, s: (reverse_gradient(x, s) ** 2).sum()))(
        x, strength
    )
    assert value == 14
    np.testing.assert_allclose(gradient, -0.3 * 2 * x, rtol=1e-6)


def test_the_ramp():
    np.testing.assert_allclose(
        reversal_ramp(jnp.array([0, 0.1, 1])), [0, 2 / (1 + np.exp(-1)) - 1, 1], atol=1e-4
    )


def test_the_discriminator_learns_while_the_features_get_the_opposite_gradient():
    source, target = np.random.default_rng(0).standard_normal((2, 32, 4), np.float32) + np.float32(
        [[[1]], [[-1]]]
    )
    params, key = Discriminator().init(jax.random.key(0), source), jax.random.key(1)

    def adversarial(params, source, target):
        return alignment_losses(Alignment(reversal=0.5, mixing=0), params, source, target, 1.0, key)["domain"]

    def plain(params, source, target):
        return domain_loss(lambda x: Discriminator().apply(params, x), source, target, jnp.zeros(32), 0)

    ours, unreversed = (jax.jit(jax.grad(loss, (0, 1, 2))) for loss in (adversarial, plain))
    strength = 0.5 * reversal_ramp(1.0)
    factors = (1, -strength, -strength)
    for got, gradient, factor in zip(
        ours(params, source, target), unreversed(params, source, target), factors, strict=True
    ):
        jax.tree.map(
            lambda a, b, factor=factor: np.testing.assert_allclose(a, factor * b, atol=1e-6), got, gradient
        )
    before = plain(params, source, target)
    for _ in range(20):
        params = optax.tree.add_scale(params, -0.05, ours(params, source, target)[0])
    assert plain(params, source, target) < before / 3


def test_the_features_get_the_opposite_of_the_camera_discriminators_gradient(data, trained):
    *_, stage = experiment(typed_config(config("adversarial", trained)), *data).stages
    rng, count = np.random.default_rng(0), stage.camera_head.cameras
    features, cameras = rng.standard_normal((8, 4), np.float32), rng.integers(count, size=8)
    layers = [rng.standard_normal(shape, np.float32) / 8 for shape in ((4, 256), (256, 256), (256, count))]
    params = {f"Dense_{index}": {"kernel": own, "bias": 0 * own[0]} for index, own in enumerate(layers)}

    def plain(rows):
        logits = np.maximum(np.maximum(rows @ layers[0], 0) @ layers[1], 0) @ layers[2]
        return -log_softmax(logits, axis=1)[np.arange(8), cameras].mean()

    loss, gradient = jax.jit(jax.value_and_grad(stage.camera_loss, 1))(
        {"params": params}, features, cameras, 1.0
    )
    nudge = 1e-6 * rng.standard_normal(features.shape)
    assert count > 1 and loss == pytest.approx(plain(features), rel=1e-4)
    rise = plain(features + nudge) - plain(features - nudge)
    assert 2 * (np.asarray(gradient) * nudge).sum() == pytest.approx(-0.1 * rise, rel=1e-2)


def test_one_camera_cannot_be_aligned(data, tmp_path, command):
    for row, path in enumerate(sorted((data.target / "query").iterdir())[:3]):
        (tmp_path / f"{row}.jpg").symlink_to(path)
    words = arguments("adversarial", tmp_path / "run", "none", data._replace(target=tmp_path))
    assert "two cameras or more" in command(*words, status=2).err


def test_dan_and_coral_on_a_target_smaller_than_a_batch_then_adda(data, trained, tmp_path, command):
    few = tmp_path / "few"
    few.mkdir()
    images = list((data.target / "bounding_box_train").iterdir())
    for path in sorted((data.target / "query").iterdir())[:3]:
        (few / path.name).symlink_to(path)
    terms = {"reversal": 0, "rotation": 0, "cameras": 0, "mmd": 1, "coral": 1}
    dan, adda = tmp_path / "dan", tmp_path / "adda"
    settings = {f"alignment.{name}": weight for name, weight in terms.items()}
    command(*arguments("adversarial", dan, trained, data._replace(target=few), settings))
    assert (metrics(dan)["steps"], metrics(dan)["skipped_steps"]) == (8, 0)
    assert {"target/mmd", "target/coral"} <= read_scalars(dan / "metrics.jsonl").keys()

    # Twice the target's images make it a quarter of the rate.
    settings = {"method": "adda", "encoder_rate": 0.4, "target.full_rate_images": 2 * len(images)}
    words = arguments("adversarial", adda, dan, data, settings)
    command(*(word for word in words if "alignment" not in word))
    assert list(metrics(adda)["scores"]) == ["starting model", "adapted"]
    moved = {name: np.abs(new - weights(dan)[name]).max() for name, new in weights(adda).items()}
    # Adam moves a weight by about the learning rate at each of the eight steps.
    assert 1e-4 < moved["params/projection"] < 8e-4
    assert moved["params/neck_norm/scale"] == 0 < moved["batch_stats/neck_norm/mean"]
