"""Exact nearest neighbours by cosine similarity, a block of queries at a time."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from reidjax import parallel
from reidjax.retrieval.selection import FEW_PAIRS, top_k

CROSS_CAMERA_BONUS = 0.1


class Neighbours(NamedTuple):
    """Each query's nearest keys, nearest first, and its similarity to the farthest key of all."""

    indices: Int[np.ndarray, "n k"]
    similarities: Float[np.ndarray, "n k"]
    farthest: Float[np.ndarray, " n"]


def _similarities(keys: Float[Any, "d m"], queries: Float[Any, "n d"]) -> Float[Any, "n m"]:
    # Accelerators round float32 matmuls by default, which would change who is a neighbour.
    with jax.default_matmul_precision("highest"):
        return queries @ keys


def _largest(values: Float[np.ndarray, "n m"], k: int) -> tuple[np.ndarray, np.ndarray]:
    """`jax.lax.top_k` on the host."""
    places = np.argsort(-values, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(values, places, 1), places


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


def _lists(
    keys: _Keys, queries: Float[Any, "n d+1"], wanted: tuple[_List, ...], largest: Callable[..., Any]
) -> list[Neighbours]:
    """For NumPy's arrays and JAX's alike. A query's camera is its last column."""
    xp = queries.__array_namespace__()
    grouped = _similarities(keys.vectors, queries[:, :-1]).reshape(len(queries), *keys.rows.shape)
    maxima, farthest, own = grouped.max(axis=2), grouped.min(axis=(1, 2)), queries[:, -1:] == keys.cameras

    def ranked(bonus: Float[Any, "n groups"], k: int) -> Any:
        def members(groups: Any) -> Any:
            chosen = xp.take_along_axis(grouped, groups[:, :, None], axis=1)
            chosen += xp.take_along_axis(bonus, groups, axis=1)[:, :, None]
            return xp.where(keys.rows[groups] >= 0, chosen, -np.inf)

        slots, best = top_k(maxima + bonus, members, k, largest)
        return xp.where(best > -np.inf, keys.rows.ravel()[slots], -1), best, farthest

    bonuses = (xp.where(own, each.own, each.others).astype(queries.dtype) for each in wanted)
    return [Neighbours(*ranked(bonus, each.length)) for bonus, each in zip(bonuses, wanted, strict=True)]


@parallel.shared_out
def _search_rows(
    share: slice, keys: np.ndarray, cameras: np.ndarray, lists: np.ndarray, queries: np.ndarray | None = None
) -> list[Neighbours]:
    """One program for any number of cameras. By default the queries are the keys."""
    queries = keys if queries is None else queries
    wanted = tuple(_List(min(int(length), len(keys)), *bonuses) for length, *bonuses in lists.tolist())
    grouped = _grouped(keys, cameras, max(each.length for each in wanted))
    rows = np.column_stack([queries[share], np.resize(cameras, len(queries))[share].astype(queries.dtype)])
    if len(queries) * len(keys) <= FEW_PAIRS:
        return _lists(grouped, rows, wanted, _largest)
    # In one call, since the last of several would be padded to the length of the others.
    [found] = parallel.map_rows(
        _lists,
        parallel.Replicated(grouped),
        rows,
        wanted,
        jax.lax.top_k,
        block=256,
        blocks_per_call=len(rows),
    )
    return found


def _search(
    queries: np.ndarray, keys: np.ndarray, cameras: np.ndarray | None, *wanted: _List
) -> list[Neighbours]:
    """Within a run, all hosts' devices share the queries. Where there are `cameras`, those are the keys."""
    seen_by = np.zeros(len(keys), int) if cameras is None else cameras
    others = {} if queries is keys else {"queries": queries}
    return _search_rows(len(queries), keys=keys, cameras=seen_by, lists=np.array(wanted), **others)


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
    """Rounding, or a bonus, can put other rows before the row itself. They move down by one."""
    lists, rows = found.indices, np.arange(len(found.indices))[:, None]
    passed = np.logical_or.accumulate(lists[:, :-1] == rows, axis=1)
    return found._replace(
        indices=np.hstack([rows.astype(lists.dtype), np.where(passed, lists[:, 1:], lists[:, :-1])])
    )


def similarity_blocks(
    queries: Float[np.ndarray, "n d"], keys: Float[np.ndarray, "m d"]
) -> Iterator[tuple[slice, Float[np.ndarray, "block m"]]]:
    """Yields runs of queries with their similarities to every key."""
    start = 0
    for block in parallel.map_rows(_similarities, parallel.Replicated(keys.T), queries, block=128):
        yield slice(start, start + len(block)), block
        start += len(block)
