"""A UNet from an image to a heatmap for each joint."""

import flax.linen as nn
from jaxtyping import Array, Float

from reidjax.keypoints.networks.layers import Maps, centred, fold, unfold
from reidjax.nn.cpu_kernels import LayerNorm
from reidjax.nn.layers import conv
from reidjax.nn.precision import Policy

STRIDE = 4
"""How many pixels a cell of a heatmap spans."""


def _activated(x: Maps) -> Maps:
    # A norm over each pixel's channels keeps no batch statistics, which would differ between the domains.
    return nn.relu(LayerNorm(1e-5)(x))


class _Block(nn.Module):
    policy: Policy

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        inner = conv(x.shape[-1], self.policy)(_activated(x))
        return x + conv(x.shape[-1], self.policy, gain=0.1)(nn.relu(inner))


class UNet(nn.Module):
    """Each of `widths` is the number of channels at half the resolution of the one before."""

    joints: int
    widths: tuple[int, ...]
    policy: Policy

    @nn.compact
    def __call__(self, images: Float[Array, "n h w 3"]) -> Float[Array, "n h/4 w/4 joints"]:
        block = nn.remat(_Block) if self.policy.recompute else _Block
        x, skips = centred(images), []
        for level, width in enumerate(self.widths):
            x = conv(width, self.policy, 1, name=f"down{level}")(fold(x, 2 if level else STRIDE))
            x = block(self.policy, name=f"encoder{level}")(x)
            skips.append(x)
        for level, skip in reversed(list(enumerate(skips[:-1]))):
            x = skip + unfold(conv(4 * skip.shape[-1], self.policy, 1, name=f"up{level}")(x), 2)
            x = block(self.policy, name=f"decoder{level}")(x)
        return conv(self.joints, self.policy, 1, gain=1e-4, name="heatmaps")(_activated(x))
