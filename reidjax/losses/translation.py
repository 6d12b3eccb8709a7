"""CycleGAN's losses, each with one value for each image."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def adversarial(
    logits: Float[Array, "n rows columns"], real: bool, least_squares: bool
) -> Float[Array, " n"]:
    """How far the patches are from being taken for real, or for made (RegCycleGAN, Eq. 1)."""
    losses = jnp.square(logits - real) if least_squares else jax.nn.softplus(-logits if real else logits)
    return losses.mean((1, 2))


def cycle(
    images: Float[Array, "n h w 3"], returned: Float[Array, "n h w 3"], squared: bool
) -> Float[Array, " n"]:
    """The mean change over a round trip (Eq. 2), with the range of pixels taken as 2."""
    change = (returned - images) / 127.5
    return (jnp.square(change) if squared else jnp.abs(change)).mean((1, 2, 3))
