"""Flax's linear layers under a precision policy."""

from typing import Any

import flax.linen as nn
import jax
from jaxtyping import Array, Float

from reidjax.nn import cpu_kernels
from reidjax.nn.precision import Policy


def dense(x: Float[Array, "... i"], features: int, policy: Policy, name: str) -> Float[Array, "... o"]:
    """Applies a new `nn.Dense`. Its output has the policy's dtype, or is float32 on a CPU."""
    how: dict[str, Any] = {"dtype": policy.dtype, "precision": policy.precision}
    if policy.platform == "cpu" and policy.dtype != "float32":
        how = {"dot_general": lambda rows, kernel, *_, **__: cpu_kernels.matmul(rows, kernel, policy.dtype)}
    layer = nn.Dense(features, kernel_init=nn.initializers.normal(0.02), name=name, **how)
    return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], features)


def conv(features: int, policy: Policy, side: int = 3, gain: float = 1.0, name: str | None = None) -> nn.Conv:
    """A square convolution that keeps the size, with float32 output.

    `gain` is the variance of its first outputs over that of its inputs.
    """

    def convolve(x: Array, kernel: Array, *args: Any, **options: Any) -> Array:
        if policy.platform == "cpu":
            return cpu_kernels.convolve(x, kernel, policy.dtype)
        return jax.lax.conv_general_dilated(
            x.astype(policy.dtype), kernel.astype(policy.dtype), *args, **options
        )

    return nn.Conv(
        features,
        (side, side),
        kernel_init=nn.initializers.variance_scaling(gain, "fan_in", "normal"),
        precision=policy.precision,
        conv_general_dilated=convolve,
        name=name,
    )
