"""The keypoint detectors' losses."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def heatmap_error(
    heatmaps: Float[Array, "n rows columns joints"],
    wanted: Float[Array, "n rows columns joints"],
    mask: Array,
) -> Float[Array, " n"]:
    """Each image's squared error where `mask` is set, for each joint (RegCycleGAN, Eqs. 6 and 8)."""
    return (mask * jnp.square(heatmaps - wanted)).sum((1, 2)).mean(-1)


def consistency_ramp(progress: Array) -> Array:
    """Eq. 9's weight at the step s of S, given as s / S. It stays 1 from step S on."""
    return jnp.exp(-5 * jnp.square(1 - jnp.minimum(progress, 1)))
