"""What the keypoint networks are made of. Every convolution has stride 1: folding changes the resolution."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reidjax.models.layers import Arithmetic, transposed_product

Maps = Float[Array, "n h w c"]


def _shifted(x: Array, axis: int, side: int) -> list[Array]:
    """`x` as each place of a window along `axis` sees it."""
    return [
        jax.lax.pad(
            x, np.zeros((), x.dtype), [(by, -by, 0) if own == axis else (0, 0, 0) for own in range(4)]
        )
        for by in range(side // 2, -side // 2, -1)
    ]


def _windows(x: Maps, axis: int, side: int) -> Float[Array, "pixels window"]:
    return jnp.concatenate(_shifted(x, axis, side), -1).reshape(-1, side * x.shape[-1])


def _weighed(across: Array, kernel: Array, like: Maps) -> Maps:
    """One product gives what each row of the kernel makes of each pixel's window across."""
    side = len(kernel)
    matrix = kernel.transpose(1, 2, 0, 3).reshape(across.shape[1], -1).astype(across.dtype)
    rows = jnp.dot(across, matrix, preferred_element_type=jnp.float32).reshape(*like.shape[:3], -1)
    moved = [_shifted(row, 1, side)[index] for index, row in enumerate(jnp.split(rows, side, -1))]
    return sum(moved[1:], moved[0])


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _cpu_convolve(x: Maps, kernel: Array, dtype: str) -> Maps:
    """Matrix products. Inside a loop on a CPU, XLA's gradients of a convolution take thirty times as long."""
    return _weighed(_windows(x.astype(dtype), 2, len(kernel)), kernel, x)


def _cpu_convolve_backward(dtype: str, kept: tuple[Array, Array], gradient: Maps) -> tuple[Array, Array]:
    x, kernel = kept
    side, _, inputs, _ = kernel.shape
    across = _windows(gradient.astype(dtype), 2, side)
    turned = transposed_product(_windows(x, 1, side), across).reshape(side, inputs, side, -1)
    return _weighed(across, kernel[::-1, ::-1].swapaxes(2, 3), x), turned.swapaxes(1, 2)[:, ::-1]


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
