"""The ViT's arithmetic, arranged for each kind of device."""

import functools
import math
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


@dataclass(frozen=True)
class Arithmetic:
    """How a network computes. Its weights are float32 whatever this says."""

    dtype: str = "float32"
    """The type of the operands of matrix products."""
    platform: str = "cpu"
    recompute: bool = False
    """Whether the backward pass recomputes each block instead of keeping its activations."""

    @property
    def precision(self) -> jax.lax.Precision | None:
        return jax.lax.Precision.HIGHEST if self.dtype == "float32" else None


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _cpu_product(x: Float[Array, "n i"], kernel: Float[Array, "i o"], dtype: str) -> Float[Array, "n o"]:
    return _cpu_product_forward(x, kernel, dtype)[0]


def _dot(left: Array, right: Array) -> Array:
    return jnp.dot(left, right, preferred_element_type=jnp.float32)


def _cpu_product_forward(x: Array, kernel: Array, dtype: str) -> tuple[Array, tuple[Array, Array]]:
    x, kernel = x.astype(dtype), kernel.astype(dtype)
    return _dot(x, kernel), (x, kernel)


def _cpu_product_backward(dtype: str, kept: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """Left to itself, XLA would run both of these products in float32, at half the speed."""
    x, kernel = kept
    gradient = gradient.astype(dtype)
    return (
        jnp.einsum("no,io->ni", gradient, kernel, preferred_element_type=jnp.float32),
        transposed_product(x, gradient),
    )


def transposed_product(left: Float[Array, "n i"], right: Float[Array, "n o"]) -> Float[Array, "i o"]:
    """`left.T @ right`, arranged for a CPU."""
    if left.shape[1] > right.shape[1]:
        return transposed_product(right, left).T
    # The fast kernel takes no transposed left operand. The extra row stops XLA from folding the
    # transposition into the product.
    return _dot(jnp.pad(left.T, ((0, 1), (0, 0))), right)[:-1]


_cpu_product.defvjp(_cpu_product_forward, _cpu_product_backward)


class Dense(nn.Module):
    """A linear layer. Its output stays in the products' type on accelerators, and is float32 on a CPU."""

    features: int
    arithmetic: Arithmetic

    @nn.compact
    def __call__(self, x: Float[Array, "... i"]) -> Float[Array, "... o"]:
        kernel = self.param("kernel", nn.initializers.normal(0.02), (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        rows, dtype = x.reshape(-1, x.shape[-1]), self.arithmetic.dtype
        if self.arithmetic.platform == "cpu" and dtype != "float32":
            y = _cpu_product(rows, kernel, dtype)
        else:
            y = jnp.dot(rows.astype(dtype), kernel.astype(dtype), precision=self.arithmetic.precision)
        return (y + bias.astype(y.dtype)).reshape(*x.shape[:-1], self.features)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def standardise(x: Float[Array, "... d"], eps: float) -> Float[Array, "... d"]:
    """Zero mean and unit variance along the last axis. Its gradient needs two reductions, not four."""
    return _standardise_forward(x, eps)[0]


def _standardise_forward(x: Array, eps: float) -> tuple[Array, tuple[Array, Array]]:
    centred = x - x.mean(-1, keepdims=True)
    inverse_spread = jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + eps)
    y = centred * inverse_spread
    return y, (y, inverse_spread)


def _standardise_backward(eps: float, kept: tuple[Array, Array], gradient: Array) -> tuple[Array]:
    y, inverse_spread = kept
    along = (gradient * y).mean(-1, keepdims=True)
    return ((gradient - gradient.mean(-1, keepdims=True) - y * along) * inverse_spread,)


standardise.defvjp(_standardise_forward, _standardise_backward)


class LayerNorm(nn.Module):
    eps: float

    @nn.compact
    def __call__(self, x: Float[Array, "... d"]) -> Float[Array, "... d"]:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        return standardise(x, self.eps) * scale + bias


def _normal_cdf(x: Array) -> Array:
    return 0.5 + 0.5 * jax.lax.erf(x / math.sqrt(2))


@jax.custom_vjp
def gelu(x: Array) -> Array:
    """The exact GELU, which keeps only its input for the backward pass."""
    wide = x.astype(jnp.float32)
    return (wide * _normal_cdf(wide)).astype(x.dtype)


def _gelu_backward(x: Array, gradient: Array) -> tuple[Array]:
    wide = x.astype(jnp.float32)
    slope = _normal_cdf(wide) + wide * jnp.exp(-0.5 * wide * wide) / math.sqrt(2 * math.pi)
    return ((gradient * slope).astype(x.dtype),)


gelu.defvjp(lambda x: (gelu(x), x), _gelu_backward)


def padded_length(length: int, head_width: int, arithmetic: Arithmetic) -> int:
    """The length at which `attend` wants a sequence: cuDNN gives no gradients at odd lengths."""
    return length + length % 2 if _uses_cudnn(head_width, arithmetic) else length


def _uses_cudnn(head_width: int, arithmetic: Arithmetic) -> bool:
    return arithmetic.platform == "gpu" and arithmetic.dtype != "float32" and head_width % 8 == 0


def attend(
    qkv: Float[Array, "n tokens 3 heads d"], length: int, arithmetic: Arithmetic
) -> Float[Array, "n tokens heads d"]:
    """Self-attention (ViTReID, Eq. 6) over the first `length` tokens; any after them are padding."""
    if _uses_cudnn(qkv.shape[-1], arithmetic):
        query, key, value = jnp.unstack(qkv, axis=2)
        lengths = None if length == qkv.shape[1] else jnp.full(len(qkv), length, jnp.int32)
        return jax.nn.dot_product_attention(
            query, key, value, key_value_seq_lengths=lengths, implementation="cudnn"
        )
    query, key, value = (part[0] for part in jnp.split(qkv.transpose(2, 0, 3, 1, 4), 3))
    logits = jnp.matmul(query, key.mT, precision=arithmetic.precision, preferred_element_type=jnp.float32)
    # The jit keeps the name in the jaxpr, where the ONNX export looks for it.
    weights = jax.jit(jax.nn.softmax)(logits / math.sqrt(qkv.shape[-1])).astype(value.dtype)
    return jnp.matmul(weights, value, precision=arithmetic.precision).transpose(0, 2, 1, 3)
