"""Self-attention, by cuDNN's fused kernel where there is one."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from reidjax.nn import cpu_kernels
from reidjax.nn.precision import Policy


def padded_length(length: int, head_width: int, policy: Policy) -> int:
    """The length at which `attend` wants a sequence: cuDNN gives no gradients at odd lengths."""
    return length + length % 2 if _uses_cudnn(head_width, policy) else length


def _uses_cudnn(head_width: int, policy: Policy) -> bool:
    return policy.platform == "gpu" and policy.dtype != "float32" and head_width % 8 == 0


def attend(
    qkv: Float[Array, "n tokens 3 heads d"], length: int, policy: Policy
) -> Float[Array, "n tokens heads d"]:
    """Self-attention (ViTReID, Eq. 6) over the first `length` tokens; any after them are padding."""
    if _uses_cudnn(qkv.shape[-1], policy):
        query, key, value = jnp.unstack(qkv, axis=2)
        lengths = None if length == qkv.shape[1] else jnp.full(len(qkv), length, jnp.int32)
        return jax.nn.dot_product_attention(
            query, key, value, key_value_seq_lengths=lengths, implementation="cudnn"
        )
    query, key, value = (part[0] for part in jnp.split(qkv.transpose(2, 0, 3, 1, 4), 3))
    if policy.platform == "cpu":
        logits = cpu_kernels.batched_matmul(query, key.mT)
    else:
        logits = jnp.matmul(query, key.mT, precision=policy.precision, preferred_element_type=jnp.float32)
    if length < qkv.shape[1]:
        logits = jnp.where(jnp.arange(qkv.shape[1]) < length, logits, -jnp.inf)
    # The jit keeps the name in the jaxpr, where the ONNX export looks for it.
    weights = jax.jit(jax.nn.softmax)(logits / math.sqrt(qkv.shape[-1])).astype(value.dtype)
    if policy.platform == "cpu":
        return cpu_kernels.batched_matmul(weights, value).transpose(0, 2, 1, 3)
    return jnp.matmul(weights, value, precision=policy.precision).transpose(0, 2, 1, 3)
