"""The best matches of a few queries in a gallery of any size, which is read once and never copied.

Importing JAX takes longer than most searches, so only a large one, or re-ranking, does.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from reidjax import progress
from reidjax.errors import UserError
from reidjax.retrieval.centring import CentredGallery
from reidjax.retrieval.selection import FEW_PAIRS, top_k
from reidjax.threads import slices, threaded

# Re-ranking compares every image with every other, so it looks at a query's best matches only.
SHORTLIST = 1000
GROUP, GALLERY_BLOCK, QUERY_BLOCK, FEW_QUERIES = 32, 4096, 1024, 16

Gallery = Float[np.ndarray, "g d"] | CentredGallery


class Matches(NamedTuple):
    """One query's gallery rows, best first. The scores are the cosines, unless centred or re-ranked."""

    rows: Int[np.ndarray, " k"]
    scores: Float[np.ndarray, " k"]
    cosines: Float[np.ndarray, " k"]


def search(
    queries: Float[np.ndarray, "q d"], gallery: Gallery, top: int, rerank: bool = False
) -> list[Matches]:
    """The `top` matches of each query, which do not depend on the other queries. Rows have unit length."""
    found = _exact(queries, gallery, max(top, SHORTLIST) if rerank else top)
    if not rerank:
        return found
    from reidjax.retrieval.ranking import Ranking

    with progress.bar("re-ranking", len(queries), unit="query") as bar:
        for index, (rows, _, cosines) in enumerate(found):
            shortlist = gallery[rows].astype(np.float32)
            scores = 1 - Ranking(queries[index, None], shortlist, rerank=True).distances(0)
            order = np.argsort(-scores, kind="stable")[:top]
            found[index] = Matches(rows[order], scores[order], cosines[order])
            bar.update()
    return found


def search_by_camera(
    queries: Float[np.ndarray, "q d"],
    gallery: Float[np.ndarray, "g d"],
    cameras: np.ndarray,
    top: int,
    rerank: bool = False,
) -> list[Matches]:
    """As `search`, with each camera's mean taken off. The cosines stay those of the features as given."""
    centred = CentredGallery(gallery, cameras)
    found = search(centred.queries(queries), centred, top, rerank)
    return [
        matches._replace(cosines=np.einsum("nd,d->n", gallery[matches.rows], query))
        for query, matches in zip(queries, found, strict=True)
    ]


def _exact(queries: np.ndarray, gallery: Gallery, top: int) -> list[Matches]:
    """One pass finds each group's maximum, and only the best groups are looked at twice."""

    def best(query: np.ndarray, maxima: np.ndarray) -> Matches:
        def members(groups: np.ndarray) -> np.ndarray:
            rows = (groups[..., None] * GROUP + np.arange(GROUP)).ravel()
            kept = rows[rows < len(gallery)]
            # Unlike `@`, this wakes no BLAS threads, and gives equal rows equal cosines.
            found = np.concatenate(
                [np.einsum("nd,d->n", gallery[kept[run]], query) for run in slices(len(kept), GALLERY_BLOCK)]
            )
            if not (np.abs(found) < 1.01).all():
                raise UserError(
                    "Some features are damaged: NaN, or not of unit length. Run `reidjax embed` again."
                )
            cosines = np.full(len(rows), -np.inf, found.dtype)
            cosines[rows < len(gallery)] = found
            return cosines.reshape(1, -1, GROUP)

        # The rows that fill no whole group have no maximum. They are always taken, besides the `top` groups.
        [rows], [cosines] = top_k(np.append(maxima, np.inf)[None], members, top + 1, _largest)
        order = np.lexsort((rows, -cosines))[: min(top, len(gallery))]
        return Matches(rows[order], cosines[order], cosines[order])

    return [
        matches
        for run in slices(len(queries), QUERY_BLOCK)
        for matches in map(best, queries[run], _group_maxima(queries[run], gallery))
    ]


def _largest(values: Float[np.ndarray, "1 m"], k: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `k` of them, and their places, in the order of those places."""
    places = np.sort(np.argpartition(-values, min(k, values.shape[1] - 1))[:, :k])
    return values[:, places[0]], places


def _block_maxima(queries: Float[Any, "q d"], rows: Float[Any, "n d"]) -> Float[Any, "q groups"]:
    """For NumPy's arrays and JAX's alike."""
    xp = queries.__array_namespace__()

    def maxima(cosines: Any, axis: int) -> Any:
        # A damaged row must bring its group to light, and on a CPU XLA's maximum may ignore NaN.
        return xp.where(xp.isnan(cosines), np.inf, cosines).max(axis)

    # XLA repacks a matmul's second operand. That pays for the gallery only with many queries.
    if len(queries) <= FEW_QUERIES:
        return maxima((rows @ queries.T).reshape(-1, GROUP, len(queries)), 1).T
    return maxima(xp.inner(queries, rows).reshape(len(queries), -1, GROUP), 2)


def _maxima_for(queries: np.ndarray, gallery_size: int) -> Callable[[np.ndarray], Any]:
    """`_block_maxima` with these queries, on the host or on a device."""
    if len(queries) * gallery_size <= FEW_PAIRS:
        return np.errstate(all="ignore")(functools.partial(_block_maxima, queries))
    import jax

    on_device = jax.device_put(queries)

    def maxima(rows: np.ndarray) -> Any:
        with jax.default_matmul_precision("highest"):
            return jax.jit(_block_maxima)(on_device, rows)

    return maxima


def _group_maxima(queries: np.ndarray, gallery: Gallery) -> Float[np.ndarray, "q groups"]:
    groups, block_maxima = len(gallery) // GROUP, _maxima_for(queries, len(gallery))
    maxima = np.empty((len(queries), groups), np.float32)

    def scan(run: slice) -> int:
        # The last block overlaps the one before, so that all have one shape and compile once.
        start = max(0, run.stop - GALLERY_BLOCK // GROUP)
        rows = np.asarray(gallery[start * GROUP : run.stop * GROUP], np.float32)
        maxima[:, run] = np.asarray(block_maxima(rows))[:, run.start - start :]
        return (run.stop - run.start) * GROUP

    with progress.bar("searching", groups * GROUP) as bar:
        for count in threaded(scan, slices(groups, GALLERY_BLOCK // GROUP)):
            bar.update(count)
    return maxima
