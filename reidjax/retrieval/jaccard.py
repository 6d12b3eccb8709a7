"""The k-reciprocal Jaccard distance (Zhong et al., 2017), on sparse matrices only.

An image's encoding is a row of weights over its reciprocal neighbours that sums to one. Two images
overlap by m, the sum of their rows' minima, and are 1 - m / (2 - m) apart: exactly 1 if they share none.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from reidjax.retrieval.neighbours import nearest_by_camera, nearest_within
from reidjax.threads import slices, threaded

# The most products, or gathered weights, that one thread holds at a time.
BLOCK = 4_000_000


class Encoding(NamedTuple):
    """Each image's row of weights, and the images whose rows were averaged into it."""

    weights: sparse.csr_array
    averaged: sparse.csr_array


class Pairs(NamedTuple):
    """Some pairs of images with their distances."""

    first: Int[np.ndarray, " pairs"]
    second: Int[np.ndarray, " pairs"]
    distances: Float[np.ndarray, " pairs"]


def encode(features: Float[np.ndarray, "n d"], k1: int, k2: int) -> Encoding:
    """Cluster contrast's form: `k1` neighbours with the image itself, weighed by softmax(-d²)."""
    return encode_lists(features, nearest_within(features, max(k1, k2)).indices, k1, k2)


def encode_lists(
    features: Float[np.ndarray, "n d"], lists: Int[np.ndarray, "n k"], k1: int, k2: int
) -> Encoding:
    """As `encode`, from lists of neighbours that each image heads."""
    members = _expanded(lists[:, :k1], lists[:, : min(k1, round(k1 / 2) + 1)])
    return _weighed(features, members, _adjacency(lists[:, :k2]), np.ones(len(features)))


def encode_scaled(
    features: Float[np.ndarray, "n d"], k1: int, k2: int
) -> tuple[Encoding, Float[np.ndarray, " n"]]:
    """Zhong's form: `k1` neighbours besides the image, weighed by exp(-d² / the row's largest d²).

    Also returns those largest squared distances.
    """
    found = nearest_within(features, max(k1 + 1, k2))
    members = _expanded(found.indices[:, : k1 + 1], found.indices[:, : round(k1 / 2) + 1])
    largest = np.maximum(2 - 2 * found.farthest, 1e-6)
    return _weighed(features, members, _adjacency(found.indices[:, :k2]), largest), largest


def encode_by_camera(
    features: Float[np.ndarray, "n d"], cameras: Int[np.ndarray, " n"], k1: int, k2: int
) -> Encoding:
    """The camera-aware form (Chen et al., 2024): separate lists within and across two or more cameras."""
    reach = [round(k1 / 6) + 1, round(2 * k1 / 3) + 1]
    depth = [max(1, round(k2 / 3)), round(2 * k2 / 3)]
    within, across = (each.indices for each in nearest_by_camera(features, cameras, *map(max, reach, depth)))
    members = _reciprocal(np.hstack([within[:, : reach[0]], across[:, : reach[1]]]))
    averaged = _adjacency(np.hstack([within[:, : depth[0]], across[:, : depth[1]]]))
    return _weighed(features, members, averaged, np.ones(len(features)))


def _adjacency(lists: Int[np.ndarray, "n k"]) -> sparse.csr_array:
    """Ones at the listed neighbours; -1 pads a short list."""
    listed = lists >= 0
    starts = np.concatenate([[0], listed.sum(axis=1).cumsum()]).astype(np.int32)
    entries = np.ones(starts[-1], np.float32), lists[listed].astype(np.int32), starts
    return sparse.csr_array(entries, shape=(len(lists), len(lists)))


def _reciprocal(lists: Int[np.ndarray, "n k"]) -> sparse.csr_array:
    listed = _adjacency(lists)
    return listed.multiply(listed.T)


def _expanded(lists: Int[np.ndarray, "n k"], short_lists: Int[np.ndarray, "n half"]) -> sparse.csr_array:
    """Reciprocal sets, each joined by its members' short sets where over two thirds of those lie in it."""
    full, short = _reciprocal(lists), _reciprocal(short_lists)
    shared = (full @ short).multiply(full)
    shared.data = (3 * shared.data > 2 * np.diff(short.indptr)[shared.indices]).astype(np.float32)
    shared.eliminate_zeros()
    return full + shared @ short


def _weighed(
    features: np.ndarray, members: sparse.csr_array, averaged: sparse.csr_array, scales: np.ndarray
) -> Encoding:
    rows, columns = members.tocoo().coords

    def similarity(run: slice) -> np.ndarray:
        return np.einsum("pd,pd->p", features[rows[run]], features[columns[run]])

    runs = slices(len(rows), max(1, BLOCK // 16 // features.shape[1]))
    squared = 2 - 2 * np.concatenate(list(threaded(similarity, runs)))
    members.data = np.exp(-squared / scales[rows]).astype(np.float32)
    weights = _rows_to_one(averaged) @ _rows_to_one(members)
    # Transposing twice sorts the columns in linear time, and SciPy's minimum is faster on sorted rows.
    return Encoding(weights.tocsc().tocsr(), averaged)


def _rows_to_one(matrix: sparse.csr_array) -> sparse.csr_array:
    return sparse.diags_array(1 / matrix.sum(axis=1)) @ matrix


def distances(
    weights: sparse.csr_array, first: np.ndarray, second: np.ndarray
) -> Float[np.ndarray, " pairs"]:
    """The Jaccard distance of each listed pair."""
    overlap = np.empty(len(first), np.float32)
    for run in slices(len(first), max(1, BLOCK // 8 * weights.shape[0] // weights.nnz)):
        overlap[run] = weights[first[run]].minimum(weights[second[run]]).sum(axis=1)
    return np.maximum(1 - overlap / (2 - overlap), 0)


def candidates(
    roots: sparse.csr_array, other_roots: sparse.csr_array, limit: float
) -> tuple[Int[np.ndarray, " pairs"], Int[np.ndarray, " pairs"]]:
    """The rows of `roots` and columns of `other_roots` that may lie within `limit` of each other.

    Both hold square roots of weights. √(ab) ≥ min(a, b), so their product bounds each overlap from above.
    """
    bounds = roots @ other_roots
    kept = np.flatnonzero(bounds.data >= 2 * (1 - limit) / (2 - limit) - 1e-5)
    return np.searchsorted(bounds.indptr, kept, side="right") - 1, bounds.indices[kept]


def close_pairs(
    weights: sparse.csr_array, limit: float, groups: Int[np.ndarray, " n"] | None = None
) -> Iterator[Pairs]:
    """Yields each pair within `limit` < 1 once, in blocks, except the pairs inside one of the `groups`."""
    groups = np.arange(weights.shape[0]) if groups is None else groups
    sizes = np.bincount(groups)
    # Each image meets only the later groups. The largest come last, so a crowd of near-identical
    # images is never multiplied by itself.
    order = np.lexsort((groups, sizes[groups]))
    place = np.argsort(order)
    roots = weights.sqrt()

    def blocks() -> Iterator[tuple[np.ndarray, np.ndarray, sparse.csr_array]]:
        active = len(order) - sizes.max()
        for band in slices(active, max(1024, -(-active // 8))):
            rows, later = order[band], order[band.start :]
            columns = roots[later].T.tocsr()
            products = np.minimum((weights[rows] != 0) @ np.diff(columns.indptr), len(later))
            for part in np.split(rows, np.flatnonzero(np.diff(products.cumsum() // BLOCK)) + 1):
                yield part, later, columns

    def within_limit(block: tuple[np.ndarray, np.ndarray, sparse.csr_array]) -> Pairs:
        rows, later, columns = block
        first, second = candidates(roots[rows], columns, limit)
        first, second = rows[first], later[second]
        wanted = (place[first] < place[second]) & (groups[first] != groups[second])
        first, second = first[wanted], second[wanted]
        pairs = Pairs(first, second, distances(weights, first, second))
        return select(pairs, pairs.distances <= limit)

    return threaded(within_limit, blocks())


def select(pairs: Pairs, kept: Bool[np.ndarray, " pairs"]) -> Pairs:
    return Pairs(*(column[kept] for column in pairs))
