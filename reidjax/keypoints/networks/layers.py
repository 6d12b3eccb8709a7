"""Changes of resolution and scale. Every convolution has stride 1, and folding does the rest."""

import jax.numpy as jnp
from jaxtyping import Array, Float

Maps = Float[Array, "n h w c"]


def fold(x: Maps, side: int) -> Maps:
    """Moves each square of `side` pixels into the channels of one."""
    count, height, width, channels = x.shape
    squares = x.reshape(count, height // side, side, width // side, side * channels).swapaxes(2, 3)
    return squares.reshape(count, height // side, width // side, side * side * channels)


def unfold(x: Maps, side: int) -> Maps:
    """The inverse of `fold`."""
    count, height, width, channels = x.shape
    squares = x.reshape(count, height, width, side, channels // side).swapaxes(2, 3)
    return squares.reshape(count, height * side, width * side, channels // side**2)


def centred(images: Array) -> Maps:
    """Pixels from 0 to 255, moved to between -1 and 1."""
    return images.astype(jnp.float32) / 127.5 - 1
