"""Average linkage on a sparse graph of neighbours, in memory that grows with the rows."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from reidjax.data.records import members
from reidjax.threads import slices

Labels = Int[np.ndarray, " n"]
Edges = Int[np.ndarray, "2 edges"]


class Dendrogram(NamedTuple):
    """Each merge: a row of either group, and the similarity at which they merged."""

    rows: int
    merges: Edges
    similarities: Float[np.ndarray, " merges"]

    def cut(self, least: float) -> Labels:
        """Labels from 0 up, in the order of their first rows."""
        first, second = self.merges[:, self.similarities >= least]
        graph = sparse.csr_array((np.ones(len(first), bool), (first, second)), shape=(self.rows, self.rows))
        return connected_components(graph, directed=False)[1].astype(int)


def average_linkage(
    left: Float[np.ndarray, "n d"],
    right: Float[np.ndarray, "n d"],
    near: Edges,
    apart: Edges,
    least: float,
    sizes: np.ndarray | None = None,
) -> Dendrogram:
    """Merges groups while the mean of `left[a] @ right[b]`, which must be symmetric, is at least `least`.

    Only groups that hold a pair of `near` merge, and none that hold a pair of `apart`. A row counts `sizes`
    times. All groups that are each other's best merge at once (Sumengen et al., 2021).
    """
    count, left, right = len(left), left.copy(), right.copy()
    sizes = np.ones(count, np.float32) if sizes is None else sizes.astype(np.float32)
    fresh, edges, values = near, np.empty((2, 0), int), np.empty(0, np.float32)
    merges, similarities = [edges], [values]
    while True:
        keys = np.setdiff1d(_keys(fresh, count), _keys(apart, count))
        fresh = np.array(np.divmod(keys, count))
        found = [
            np.einsum("pd,pd->p", left[fresh[0, run]], right[fresh[1, run]]) for run in slices(len(keys), 512)
        ]
        edges, values = np.hstack([edges, fresh]), np.concatenate([values, *found])
        # A group's best is its first edge in this order, which also settles ties.
        order = np.flatnonzero(values >= least)
        order = order[np.argsort(-values[order], kind="stable")]
        best = np.full(count, len(order))
        np.minimum.at(best, edges[:, order].ravel(), np.tile(np.arange(len(order)), 2))
        mutual = order[(best[edges[:, order]] == np.arange(len(order))).all(0)]
        if not len(mutual):
            return Dendrogram(count, np.hstack(merges), np.concatenate(similarities))
        kept, gone = edges[:, mutual]
        merges.append(edges[:, mutual])
        similarities.append(values[mutual])
        sizes[kept] += sizes[gone]
        for means in (left, right):
            means[kept] += (sizes[gone] / sizes[kept])[:, None] * (means[gone] - means[kept])
        into = np.arange(count)
        into[gone] = kept
        changed = np.isin(edges, edges[:, mutual]).any(0)
        fresh, apart, edges, values = (
            into[edges[:, changed]],
            into[apart],
            edges[:, ~changed],
            values[~changed],
        )


def seen_together(cameras: Labels, times: Float[np.ndarray, "n 2"]) -> Edges:
    """Each tracklet with those that start in its camera before it ends."""
    pairs = [np.empty((2, 0), int)]
    for rows in members(cameras):
        rows = rows[np.argsort(times[rows, 0], kind="stable")]
        later = np.searchsorted(times[rows, 0], times[rows, 1], "right") - np.arange(len(rows)) - 1
        first = np.repeat(np.arange(len(rows)), later)
        second = first + 1 + np.arange(len(first)) - (later.cumsum() - later)[first]
        pairs.append(rows[np.stack([first, second])])
    return np.hstack(pairs)


def _keys(edges: Edges, count: int) -> Int[np.ndarray, " edges"]:
    low, high = np.sort(edges.astype(np.int64), axis=0)
    return (low * count + high)[low != high]
