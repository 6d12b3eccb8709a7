"""CycleGAN's networks (Zhu et al., 2017), with spectral normalisation for the discriminator."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from reidjax.keypoints.networks.layers import Maps, centred, fold, unfold
from reidjax.nn.layers import conv
from reidjax.nn.precision import Policy
from reidjax.vectors import unit_length

Images = Float[Array, "n h w 3"]


def _instance_norm(x: Maps) -> Maps:
    x = x - x.mean((1, 2), keepdims=True)
    return x * jax.lax.rsqrt(jnp.square(x).mean((1, 2), keepdims=True) + 1e-5)


class _Block(nn.Module):
    policy: Policy

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        inner = nn.relu(_instance_norm(conv(x.shape[-1], self.policy)(x)))
        return x + conv(x.shape[-1], self.policy, gain=0.1)(inner)


class Generator(nn.Module):
    """A ResNet that gives the change to each pixel, so training starts from the image as it is.

    Pixels are on the scale of 0 to 255 on both sides. They are not clipped, which would stop gradients.
    """

    width: int
    blocks: int
    policy: Policy

    @nn.compact
    def __call__(self, images: Images) -> Images:
        block = nn.remat(_Block) if self.policy.recompute else _Block
        fine = conv(self.width, self.policy, 1, name="stem")(fold(centred(images), 4))
        x = conv(2 * self.width, self.policy, 1, name="down")(fold(nn.relu(fine), 2))
        for index in range(self.blocks):
            x = block(self.policy, name=f"block{index}")(x)
        x = fine + unfold(conv(4 * self.width, self.policy, 1, name="up")(nn.relu(x)), 2)
        change = conv(4 * 4 * 3, self.policy, gain=1e-4, name="change")(nn.leaky_relu(x, 0.2))
        # The sixteen pixels of a cell get one mean, or the image would take on a grid.
        level = change.mean((1, 2), keepdims=True)
        return images + 127.5 * (unfold(change - level, 4) + unfold(level, 4).mean((1, 2), keepdims=True))


class PatchDiscriminator(nn.Module):
    """The logit that each patch of 60 pixels is real. Apply it to `spectrally_normalised` parameters."""

    width: int
    policy: Policy

    @nn.compact
    def __call__(self, images: Images) -> Float[Array, "n h/8 w/8"]:
        # No layer can amplify, so without this gain blur and noise would be too faint to move a logit.
        x = nn.leaky_relu(conv(self.width, self.policy)(fold(8 * centred(images), 4)), 0.2)
        x = fold(x, 2)
        for side in (1, 3, 3):
            x = nn.leaky_relu(conv(2 * self.width, self.policy, side)(x), 0.2)
        return conv(1, self.policy)(x)[..., 0]


def first_vectors(params: dict[str, Any]) -> dict[str, Array]:
    """Each convolution's first right singular vector, near enough for one iteration a step to follow it."""
    vectors = {name: jnp.ones_like(layer["bias"]) for name, layer in params.items()}
    return jax.lax.fori_loop(0, 30, lambda _, vectors: spectrally_normalised(params, vectors)[1], vectors)


def spectrally_normalised(
    params: dict[str, Any], vectors: dict[str, Array]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Each kernel over its largest singular value (Eq. 10), and the vectors after one power iteration."""
    normalised, moved = {}, {}
    for name, layer in params.items():
        matrix = layer["kernel"].reshape(-1, len(layer["bias"]))
        left = jax.lax.stop_gradient(unit_length(matrix @ vectors[name]))
        moved[name] = jax.lax.stop_gradient(unit_length(left @ matrix))
        normalised[name] = layer | {"kernel": layer["kernel"] / (left @ matrix @ moved[name])}
    return normalised, moved
