"""What the keypoint networks are made of. Every convolution has stride 1: folding changes the resolution."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reidjax.models.layers import Arithmetic, transposed_product

Maps = Float[Array, "n h w c"]


def _windows(x: Maps, side: int) -> Float[Array, "pixels window"]:
    """A row for each pixel, with the square around it."""
    (_, height, width, _), reach = x.shape, (side // 2, side // 2)
    padded = jnp.pad(x, ((0, 0), reach, reach, (0, 0)))
    shifted = [padded[:, top : top + height, left : left + width] for top, left in np.ndindex(side, side)]
    return jnp.concatenate(shifted, -1).reshape(-1, side * side * x.shape[-1])


def _weighed(windows: Array, kernel: Array, like: Maps) -> Maps:
    matrix = kernel.reshape(-1, kernel.shape[-1]).astype(windows.dtype)
    return jnp.dot(windows, matrix, preferred_element_type=jnp.float32).reshape(*like.shape[:3], -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _cpu_convolve(x: Maps, kernel: Array, dtype: str) -> Maps:
    """Matrix products. Inside a loop on a CPU, XLA's gradients of a convolution take thirty times as long."""
    return _weighed(_windows(x.astype(dtype), len(kernel)), kernel, x)


def _cpu_convolve_backward(dtype: str, kept: tuple[Array, Array], gradient: Maps) -> tuple[Array, Array]:
    """The windows of the gradient serve for both the input and the kernel."""
    x, kernel = kept
    side, _, inputs, _ = kernel.shape
    windows = _windows(gradient.astype(dtype), side)
    turned = transposed_product(x.reshape(-1, inputs), windows).reshape(inputs, side, side, -1)
    return _weighed(windows, kernel[::-1, ::-1].swapaxes(2, 3), x), turned.transpose(1, 2, 0, 3)[::-1, ::-1]


_cpu_convolve.defvjp(
    lambda x, kernel, dtype: (_cpu_convolve(x, kernel, dtype), (x.astype(dtype), kernel)),
    _cpu_convolve_backward,
)


class Conv(nn.Module):
    """A square convolution that keeps the size. Its output is float32."""

    features: int
    arithmetic: Arithmetic
    side: int = 3
    gain: float = 1.0
    """The variance of the first outputs over that of the inputs."""

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        start = nn.initializers.variance_scaling(self.gain, "fan_in", "normal")
        kernel = self.param("kernel", start, (self.side, self.side, x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        dtype = self.arithmetic.dtype
        if self.arithmetic.platform == "cpu":
            return _cpu_convolve(x, kernel, dtype) + bias
        y = jax.lax.conv_general_dilated(
            x.astype(dtype),
            kernel.astype(dtype),
            (1, 1),
            "SAME",
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            precision=self.arithmetic.precision,
        )
        return y + bias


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
