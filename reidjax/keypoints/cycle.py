"""CycleGAN's game. A network, and a batch of fake images, goes by the domain whose style it has."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array

from reidjax import parallel
from reidjax.data.images import Size
from reidjax.keypoints.heatmap_stage import batch_mean
from reidjax.keypoints.losses import adversarial, cycle
from reidjax.keypoints.networks.cyclegan import (
    Generator,
    PatchDiscriminator,
    first_vectors,
    spectrally_normalised,
)
from reidjax.settings import Positive, Settings, Weight
from reidjax.training.state import Metrics, TrainState, Tree

DOMAINS = ("source", "target")
POOL = 50

Images = Mapping[str, Array]


class CycleSettings(Settings):
    cycle: Weight = 10.0
    """The weight of the cycle-consistency loss (Eq. 2)."""
    squared: bool = False
    """Whether the cycle-consistency error is squared, as in DiscoGAN, or L1."""
    least_squares: bool = False
    """Whether the adversarial loss is least squares (LSGAN), or Eq. 1's cross-entropy."""
    rate_share: Positive = 1.0
    """The learning rate of generators and discriminators, as a share of the stage's."""


class Cycle:
    def __init__(self, settings: CycleSettings, generator: Generator, size: Size) -> None:
        self._settings, self._generator, self._size = settings, generator, size
        self._discriminator = PatchDiscriminator(generator.width, generator.policy)

    def start(self, key: Array) -> tuple[Tree, Tree]:
        """The groups of parameters, and the buffers."""

        @jax.jit
        def one_domain(key: Array) -> tuple[Any, ...]:
            keys, images = jax.random.split(key), jnp.zeros((1, *self._size, 3))
            discriminator = self._discriminator.init(keys[0], images)["params"]
            return (
                self._generator.init(keys[1], images)["params"],
                discriminator,
                first_vectors(discriminator),
                images.repeat(POOL, 0),
            )

        parts = zip(*map(one_domain, jax.random.split(key)), strict=True)
        generators, discriminators, vectors, pools = (dict(zip(DOMAINS, part, strict=True)) for part in parts)
        return {"generators": generators, "discriminators": discriminators}, {
            "vectors": vectors,
            "pools": pools,
        }

    def translations(self, params: Tree, real: Images) -> tuple[Images, Images]:
        """The fake images in each domain's style, and each domain's own after a round trip."""

        def into(domain: str, images: Array) -> Any:
            return self._generator.apply({"params": params["generators"][domain]}, images)

        as_target = into("target", real["source"])
        as_source, source_again = jnp.split(into("source", jnp.concatenate([real["target"], as_target])), 2)
        return {"source": as_source, "target": as_target}, {
            "source": source_again,
            "target": into("target", as_source),
        }

    def losses(
        self,
        params: Tree,
        state: TrainState,
        real: Images,
        fake: Images,
        reconstructed: Images,
        keys: Mapping[str, Array],
    ) -> tuple[Metrics, Tree]:
        """Eq. 3 as one sum, in which each player's loss reaches that player alone."""
        settings, losses = self._settings, dict[str, Array]()
        changes: Tree = {"vectors": {}, "pools": {}}
        for name in DOMAINS:
            discriminator, changes["vectors"][name] = spectrally_normalised(
                params["discriminators"][name], state.buffers["vectors"][name]
            )
            pooled, changes["pools"][name] = _through_pool(
                state.buffers["pools"][name], stop_gradient(fake[name]), state.step, keys[name]
            )
            on_real, on_fake = jnp.split(
                self._logits(discriminator, jnp.concatenate([real[name], pooled])), 2
            )
            discriminator_loss = adversarial(on_real, True, settings.least_squares) + adversarial(
                on_fake, False, settings.least_squares
            )
            generator_loss = adversarial(
                self._logits(stop_gradient(discriminator), fake[name]), True, settings.least_squares
            )
            losses |= {
                f"{name}_discriminator": discriminator_loss / 2,
                f"{name}_generator": generator_loss,
                f"{name}_cycle": settings.cycle * cycle(real[name], reconstructed[name], settings.squared),
            }
        return jax.tree.map(batch_mean, losses), changes

    def _logits(self, params: Any, images: Array) -> Any:
        return self._discriminator.apply({"params": params}, images)


def _through_pool(pool: Array, images: Array, step: Array, keys: Array) -> tuple[Array, Array]:
    """The images with about half swapped for earlier ones, and the pool with all of them taken in."""
    batch = parallel.gather(images)
    filled = jnp.minimum(jnp.minimum(step, POOL) * len(batch), POOL)
    draws = jax.vmap(lambda key: jax.random.randint(key, (), 0, 2 * filled))(keys)
    pooled = jax.vmap(jnp.where)(draws < filled, pool[draws % POOL], images)
    return pooled, jnp.concatenate([batch, pool])[:POOL]
