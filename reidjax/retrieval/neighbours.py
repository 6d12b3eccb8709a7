"""Exact nearest neighbours by cosine similarity, a block of queries at a time."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from reidjax import parallel

CROSS_CAMERA_BONUS = 0.1


class Neighbours(NamedTuple):
    """Each query's nearest keys, nearest first, and its similarity to the farthest key of all."""

    indices: Int[np.ndarray, "n k"]
    similarities: Float[np.ndarray, "n k"]
    farthest: Float[np.ndarray, " n"]


def _similarities(keys: Float[Array, "d m"], queries: Float[Array, "n d"]) -> Float[Array, "n m"]:
    # Accelerators round float32 matmuls by default, which would change who is a neighbour.
    return jnp.dot(queries, keys, precision=jax.lax.Precision.HIGHEST)


def top_k(
    maxima: Float[Any, "n groups"], members: Callable[[Any], Any], k: int, largest: Callable[..., Any]
) -> tuple[Int[Any, "n k"], Float[Any, "n k"]]:
    """Each query's `k` best keys and their similarities, from the maxima of consecutive groups of keys.

    The k best lie in the k groups with the best maxima, and a maximum costs far less than a selection.
    `members` gives the (n, chosen, group) similarities of (n, chosen) groups, and `largest` is
    `jax.lax.top_k` or its like on the host.
    """
    _, groups = largest(maxima, min(k, maxima.shape[1]))
    finalists = members(groups)
    count, _, group = finalists.shape
    best, places = largest(finalists.reshape(count, -1), k)
    return groups[np.arange(count)[:, None], places // group] * group + places % group, best


class _Keys(NamedTuple):
    """Keys in groups that each hold one camera's. Copies of a camera's last key fill its last group."""

    vectors: Float[Any, "d slots"]
    rows: Int[np.ndarray, "groups group"]
    """The row that each slot holds, or -1 for a copy."""
    cameras: Int[np.ndarray, " groups"]


class _List(NamedTuple):
    """A list of neighbours to make, with what is added to a similarity by the key's camera."""

    length: int
    own: float = 0.0
    others: float = 0.0


def _grouped(keys: Float[np.ndarray, "m d"], cameras: Int[np.ndarray, " m"], k: int) -> _Keys:
    sizes = np.bincount(cameras)
    group = 1 << int(math.log2(max(1, min(math.sqrt(len(keys) / k), len(keys) / len(sizes) / 4))))
    slots = -(-sizes // group) * group
    owners = np.repeat(np.arange(len(sizes)), slots)
    places = np.arange(len(owners)) - (slots.cumsum() - slots)[owners]
    starts = sizes.cumsum() - sizes
    rows = np.argsort(cameras, kind="stable")[starts[owners] + np.minimum(places, sizes[owners] - 1)]
    return _Keys(keys[rows].T, np.where(places < sizes[owners], rows, -1).reshape(-1, group), owners[::group])


def _lists(keys: _Keys, queries: Float[Array, "n d+1"], wanted: tuple[_List, ...]) -> list[Neighbours]:
    """A query's camera is its last column."""
    grouped = _similarities(keys.vectors, queries[:, :-1]).reshape(len(queries), *keys.rows.shape)
    maxima, farthest, own = grouped.max(axis=2), grouped.min(axis=(1, 2)), queries[:, -1:] == keys.cameras

    def ranked(bonus: Float[Array, "n groups"], k: int) -> Any:
        def members(groups: Array) -> Array:
            chosen = jnp.take_along_axis(grouped, groups[:, :, None], axis=1, mode="promise_in_bounds")
            chosen += jnp.take_along_axis(bonus, groups, axis=1)[:, :, None]
            return jnp.where(keys.rows[groups] >= 0, chosen, -jnp.inf)

        slots, best = top_k(maxima + bonus, members, k, jax.lax.top_k)
        return jnp.where(best > -jnp.inf, keys.rows.ravel()[slots], -1), best, farthest

    return [Neighbours(*ranked(jnp.where(own, each.own, each.others), each.length)) for each in wanted]


def _search(
    queries: np.ndarray, keys: np.ndarray, cameras: np.ndarray | None, *wanted: _List
) -> list[Neighbours]:
    """One program for any number of cameras. Where there are `cameras`, the queries are the keys."""
    wanted = tuple(each._replace(length=min(each.length, len(keys))) for each in wanted)
    seen_by = np.zeros(len(keys), int) if cameras is None else cameras
    shared = parallel.Replicated(_grouped(keys, seen_by, max(each.length for each in wanted)))
    rows = np.column_stack([queries, np.resize(seen_by, len(queries)).astype(queries.dtype)])
    return parallel.concatenate(parallel.map_rows(_lists, shared, rows, wanted, block=256, blocks_per_call=8))


def nearest(queries: Float[np.ndarray, "n d"], keys: Float[np.ndarray, "m d"], k: int) -> Neighbours:
    """The `k` keys most similar to each query, or all keys where there are fewer."""
    return _search(queries, keys, None, _List(k))[0]


def nearest_by_camera(
    features: Float[np.ndarray, "n d"], cameras: Int[np.ndarray, " n"], within: int, across: int
) -> tuple[Neighbours, Neighbours]:
    """Each row's nearest in its own camera, headed by itself, and in all others. -1 pads a short list."""
    lists = _List(within, others=-np.inf), _List(across, own=-np.inf)
    own, others = _search(features, features, cameras, *lists)
    return _self_first(own), others


def nearest_favouring_others(
    features: Float[np.ndarray, "n d"], cameras: Int[np.ndarray, " n"], k: int
) -> Int[np.ndarray, "n k"]:
    """Each row and its nearest, where a row of another camera gets a bonus on its similarity.

    One person is less alike across cameras. Still, such a neighbour has to beat the own camera's.
    """
    return _self_first(_search(features, features, cameras, _List(k, others=CROSS_CAMERA_BONUS))[0]).indices


def nearest_within(features: Float[np.ndarray, "n d"], k: int) -> Neighbours:
    """`nearest` among the rows themselves, each of which heads its own list."""
    return _self_first(nearest(features, features, k))


def _self_first(found: Neighbours) -> Neighbours:
    """Rounding can put a near copy of a row before the row itself."""
    for row in np.flatnonzero(found.indices[:, 0] != np.arange(len(found.indices))):
        others = found.indices[row][found.indices[row] != row]
        found.indices[row] = [row, *others[: found.indices.shape[1] - 1]]
    return found


def similarity_blocks(
    queries: Float[np.ndarray, "n d"], keys: Float[np.ndarray, "m d"]
) -> Iterator[tuple[slice, Float[np.ndarray, "block m"]]]:
    """Yields runs of queries with their similarities to every key."""
    start = 0
    for block in parallel.map_rows(_similarities, parallel.Replicated(keys.T), queries, block=128):
        yield slice(start, start + len(block)), block
        start += len(block)
