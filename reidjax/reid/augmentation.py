"""Augmentation on the device. Each image has its own key, so the result is the same on any device count."""

import math
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jaxtyping import Array, Float, Int, Key, UInt8

from reidjax.data.images import GREY, LUMA
from reidjax.settings import Settings, Share


class Augmentation(Settings):
    flip: Share = 0.5
    """The probability of a horizontal flip."""
    shift: Share = 0.04
    """Random padding and cropping: the largest shift, as a share of the height."""
    erase: Share = 0.5
    """The probability of random erasing, which paints 2% to 33% of the image grey."""
    grayscale: Share = 0.0
    """The probability of conversion to greyscale."""
    zoom: Annotated[float, pydantic.Field(ge=0, lt=1)] = 0.0
    """Random scaling: the largest relative change of the height and of the width."""


def augment(
    images: UInt8[Array, "n h w 3"], keys: Key[Array, " n"], settings: Augmentation
) -> Float[Array, "n h w 3"]:
    """Flip, pad and crop, zoom, grayscale and erasing. Pixels stay between 0 and 255."""
    return jax.vmap(lambda image, key: _augment_one(image, key, settings))(images, keys)


def _augment_one(image: UInt8[Array, "h w 3"], key: Array, settings: Augmentation) -> Float[Array, "h w 3"]:
    # One draw for everything: each call for random numbers is a kernel to compile and run.
    chances, place, box = jnp.split(jax.random.uniform(key, (11,)), [3, 7])
    height, width, _ = image.shape
    image = jnp.where(chances[0] < settings.flip, image[:, ::-1], image)
    pad = round(settings.shift * height)
    top, left = (place[:2] * (2 * pad + 1)).astype(int)
    if settings.zoom:
        scale = 1 + settings.zoom * (2 * place[2:] - 1)
        shift = np.array([height, width]) / 2 * (1 - scale) + jnp.stack([pad - top, pad - left])
        image = jax.image.scale_and_translate(
            image.astype(jnp.float32), image.shape, (0, 1), scale, shift, "linear", antialias=False
        )
    else:
        padded = jnp.pad(image, ((pad, pad), (pad, pad), (0, 0)))
        image = jax.lax.dynamic_slice(padded, (top, left, 0), image.shape).astype(jnp.float32)
    if settings.grayscale:
        image = jnp.where(chances[1] < settings.grayscale, (image * LUMA).sum(-1, keepdims=True), image)
    return jnp.where((chances[2] < settings.erase) & _rectangle(box, height, width)[..., None], GREY, image)


def _rectangle(draws: Float[Array, " 4"], height: int, width: int) -> Array:
    """Random erasing's mask (Zhong et al., 2020), with sides between 0.3 and 3.3 to one."""
    area = (0.02 + draws[0] * (1 / 3 - 0.02)) * height * width
    aspect = jnp.exp((2 * draws[1] - 1) * math.log(3.3))

    def span(length: Array, whole: int, place: Array) -> Array:
        length = jnp.minimum(length, whole)
        offsets = jnp.arange(whole) - jnp.floor(place * (whole - length))
        return (offsets >= 0) & (offsets < length)

    return span(jnp.sqrt(area * aspect), height, draws[2])[:, None] & span(
        jnp.sqrt(area / aspect), width, draws[3]
    )


def rotated_squares(
    images: UInt8[Array, "n h w 3"], keys: Key[Array, " n"]
) -> tuple[UInt8[Array, "n side side 3"], Int[Array, " n"]]:
    """A random square of each image, turned clockwise by 0 to 3 quarters, and the number of quarters.

    The square is cut before it is turned and is never padded or resized, so only its content shows the turn.
    """
    side = min(images.shape[1:3])

    def one(image: Array, key: Array) -> tuple[Array, Array]:
        limits = np.array([image.shape[0] - side + 1, image.shape[1] - side + 1, 4])
        top, left, quarters = jax.random.randint(key, (3,), 0, limits)
        square = jax.lax.dynamic_slice(image, (top, left, 0), (side, side, 3))
        return jax.lax.select_n(quarters, *(jnp.rot90(square, -turn) for turn in range(4))), quarters

    return jax.vmap(one)(images, keys)
