import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from runs import arguments, metrics

from reidjax.nn.reversal import reversal_ramp, reverse_gradient
from reidjax.reid.losses.alignment import domain_loss
from reidjax.reid.methods.adversarial import Alignment, Discriminator, alignment_losses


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


def test_dan_on_a_target_smaller_than_a_batch_then_adapt_from_it(data, trained, tmp_path, command):
    few = tmp_path / "few"
    few.mkdir()
    for path in sorted((data.target / "query").iterdir())[:3]:
        (few / path.name).symlink_to(path)
    dan = {"alignment.reversal": 0, "alignment.rotation": 0, "alignment.mmd": 1}
    command(*arguments("adversarial", tmp_path / "dan", trained, data._replace(target=few), dan))
    assert (metrics(tmp_path / "dan")["steps"], metrics(tmp_path / "dan")["skipped_steps"]) == (8, 0)
    command(*arguments("adapt", tmp_path / "next", tmp_path / "dan", data._replace(source=None)))
    assert list(metrics(tmp_path / "next")["scores"]) == ["starting model", "adapted"]
