"""Inner products and distances between two sets of vectors, at full precision on every device."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def inner_products(first: Float[Array, "n d"], second: Float[Array, "m d"]) -> Float[Array, "n m"]:
    return jnp.matmul(first, second.T, precision=jax.lax.Precision.HIGHEST)


def squared_distances(features: Float[Array, "n d"]) -> Float[Array, "n n"]:
    centred = features - features.mean(0)
    lengths = jnp.square(centred).sum(-1)
    return jnp.maximum(lengths[:, None] + lengths - 2 * inner_products(centred, centred), 0)
