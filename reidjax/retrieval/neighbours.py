"""Exact nearest neighbours by cosine similarity, a block of queries at a time."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from reidjax import parallel


class Neighbours(NamedTuple):
    """Each query's nearest keys, nearest first, and its similarity to the farthest key of all."""

    indices: Int[np.ndarray, "n k"]
    similarities: Float[np.ndarray, "n k"]
    farthest: Float[np.ndarray, " n"]


def _similarities(keys: Float[Array, "d m"], queries: Float[Array, "n d"]) -> Float[Array, "n m"]:
    # Accelerators round float32 products by default, which would change who is a neighbour.
    return jnp.dot(queries, keys, precision=jax.lax.Precision.HIGHEST)


def _top(keys: Float[Array, "d m"], queries: Float[Array, "n d"], k: int, group: int) -> tuple[Array, ...]:
    """The k best lie in the k groups with the best maxima, and a maximum costs far less than a selection."""
    grouped = _similarities(keys, queries).reshape(len(queries), -1, group)
    _, groups = jax.lax.top_k(grouped.max(axis=2), k)
    finalists = jnp.take_along_axis(grouped, groups[:, :, None], axis=1, mode="promise_in_bounds")
    best, places = jax.lax.top_k(finalists.reshape(len(queries), -1), k)
    indices = jnp.take_along_axis(groups, places // group, axis=1) * group + places % group
    return indices, best, grouped.min(axis=(1, 2))


def nearest(queries: Float[np.ndarray, "n d"], keys: Float[np.ndarray, "m d"], k: int) -> Neighbours:
    """The `k` keys most similar to each query, or all keys where there are fewer."""
    k = min(k, len(keys))
    group = 1 << int(math.log2(len(keys) / k) / 2)
    # Keys that fill no whole group are few; padding would need a mask over every product instead.
    whole = len(keys) - len(keys) % group
    blocks = parallel.map_rows(_top, keys[:whole].T, queries, k, group, block=256, blocks_per_call=8)
    indices, similarities, farthest = parallel.concatenate(blocks)
    if whole < len(keys):
        rest = queries @ keys[whole:].T
        farthest = np.minimum(farthest, rest.min(axis=1))
        rows = np.flatnonzero(rest.max(axis=1) > similarities[:, -1])
        merged = np.hstack([similarities[rows], rest[rows]])
        names = np.hstack([indices[rows], np.tile(np.arange(whole, len(keys)), (len(rows), 1))])
        order = np.argsort(-merged, axis=1, kind="stable")[:, :k]
        similarities[rows] = np.take_along_axis(merged, order, axis=1)
        indices[rows] = np.take_along_axis(names, order, axis=1)
    return Neighbours(indices, similarities, farthest)


def nearest_within(features: Float[np.ndarray, "n d"], k: int) -> Neighbours:
    """`nearest` among the rows themselves. Each row heads its own list, whatever the rounding."""
    found = nearest(features, features, k)
    for row in np.flatnonzero(found.indices[:, 0] != np.arange(len(features))):
        others = found.indices[row][found.indices[row] != row]
        found.indices[row] = [row, *others[: found.indices.shape[1] - 1]]
    return found


def similarity_blocks(
    queries: Float[np.ndarray, "n d"], keys: Float[np.ndarray, "m d"]
) -> Iterator[tuple[slice, Float[np.ndarray, "block m"]]]:
    """Yields runs of queries with their similarities to every key."""
    start = 0
    for block in parallel.map_rows(_similarities, keys.T, queries, block=128):
        yield slice(start, start + len(block)), block
        start += len(block)
