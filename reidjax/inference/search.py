"""The best matches of a few queries in a gallery of any size, which is read once and never copied."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from reidjax import progress
from reidjax.errors import UserError
from reidjax.retrieval.ranking import Ranking
from reidjax.threads import slices, threaded

# Re-ranking compares every image with every other, so it looks at a query's best matches only.
SHORTLIST = 1000
GROUP, GALLERY_BLOCK, QUERY_BLOCK, FEW_QUERIES = 32, 4096, 1024, 16


class Matches(NamedTuple):
    """One query's gallery rows, best first. The scores are the cosines, unless they were re-ranked."""

    rows: Int[np.ndarray, " k"]
    scores: Float[np.ndarray, " k"]
    cosines: Float[np.ndarray, " k"]


def search(
    queries: Float[np.ndarray, "q d"], gallery: Float[np.ndarray, "g d"], top: int, rerank: bool = False
) -> list[Matches]:
    """The `top` matches of each query, which do not depend on the other queries. Rows have unit length."""
    found = _exact(queries, gallery, max(top, SHORTLIST) if rerank else top)
    if not rerank:
        return found
    with progress.bar("re-ranking", len(queries), unit="query") as bar:
        for index, (rows, _, cosines) in enumerate(found):
            shortlist = gallery[rows].astype(np.float32)
            scores = 1 - Ranking(queries[index, None], shortlist, rerank=True).distances(0)
            order = np.argsort(-scores, kind="stable")[:top]
            found[index] = Matches(rows[order], scores[order], cosines[order])
            bar.update()
    return found


def _exact(queries: np.ndarray, gallery: np.ndarray, top: int) -> list[Matches]:
    """The k best rows lie in the k groups with the best maxima, so only those are looked at twice."""
    ungrouped = np.arange(len(gallery) // GROUP * GROUP, len(gallery))

    def best(query: np.ndarray, maxima: np.ndarray) -> Matches:
        groups = np.sort(np.argpartition(-maxima, top)[:top]) if top < len(maxima) else np.arange(len(maxima))
        rows = np.append(groups[:, None] * GROUP + np.arange(GROUP), ungrouped)
        # Unlike `@`, this wakes no BLAS threads, and gives equal rows equal cosines.
        cosines = np.concatenate(
            [np.einsum("nd,d->n", gallery[rows[run]], query) for run in slices(len(rows), GALLERY_BLOCK)]
        )
        if not (np.abs(cosines) < 1.01).all():
            raise UserError("Some features are damaged: NaN, or too long. Run `reidjax embed` again.")
        order = np.argsort(-cosines, kind="stable")[:top]
        return Matches(rows[order], cosines[order], cosines[order])

    return [
        matches
        for run in slices(len(queries), QUERY_BLOCK)
        for matches in map(best, queries[run], _group_maxima(queries[run], gallery))
    ]


@jax.jit
def _block_maxima(queries: Float[Array, "q d"], rows: Float[Array, "n d"]) -> Float[Array, "q groups"]:
    def maxima(cosines: Array, axis: int) -> Array:
        # A damaged row must bring its group to light, and on a CPU XLA's maximum may pass over NaN.
        return jnp.where(jnp.isnan(cosines), jnp.inf, cosines).max(axis)

    exact = jax.lax.Precision.HIGHEST
    # XLA repacks a product's second operand. That pays for the gallery only with many queries.
    if len(queries) <= FEW_QUERIES:
        return maxima(jnp.dot(rows, queries.T, precision=exact).reshape(-1, GROUP, len(queries)), 1).T
    return maxima(jnp.inner(queries, rows, precision=exact).reshape(len(queries), -1, GROUP), 2)


def _group_maxima(queries: np.ndarray, gallery: np.ndarray) -> Float[np.ndarray, "q groups"]:
    groups, on_device = len(gallery) // GROUP, jnp.asarray(queries)
    maxima = np.empty((len(queries), groups), np.float32)

    def scan(run: slice) -> int:
        # The last block overlaps the one before, so that all have one shape and compile once.
        start = max(0, run.stop - GALLERY_BLOCK // GROUP)
        rows = np.asarray(gallery[start * GROUP : run.stop * GROUP], np.float32)
        maxima[:, run] = np.asarray(_block_maxima(on_device, rows))[:, run.start - start :]
        return (run.stop - run.start) * GROUP

    with progress.bar("searching", groups * GROUP) as bar:
        for count in threaded(scan, slices(groups, GALLERY_BLOCK // GROUP)):
            bar.update(count)
    return maxima
