"""Every query's distances to a gallery, without ever holding them all."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from jaxtyping import Float

from reidjax.retrieval.inputs import distinct_rows
from reidjax.retrieval.neighbours import similarity_blocks
from reidjax.retrieval.reranking import reranker
from reidjax.threads import threaded

Result = TypeVar("Result")


class Ranking:
    """Negated cosines of unit features, or their re-ranked distances."""

    def __init__(
        self, queries: Float[np.ndarray, "q d"], gallery: Float[np.ndarray, "g d"], rerank: bool
    ) -> None:
        self.queries, self.gallery, self.reranked = queries, gallery, bool(rerank)
        self._to_distances = reranker(queries, gallery) if rerank else lambda run, similarities: -similarities
        # Copies share one product, so that rounding cannot break their tie.
        firsts, self._which = distinct_rows(gallery)
        self._distinct = gallery[firsts] if len(firsts) < len(gallery) else gallery

    def distances(self, query: int) -> Float[np.ndarray, " g"]:
        run = slice(query, query + 1)
        return self._distances(run, self.queries[run] @ self._distinct.T)[0]

    def map(self, function: Callable[[int, Float[np.ndarray, " g"]], Result]) -> list[Result]:
        """`function` of each query's number and distances, which it may overwrite."""

        def over_block(block: tuple[slice, np.ndarray]) -> list[Result]:
            return [function(*row) for row in enumerate(self._distances(*block), block[0].start)]

        blocks = similarity_blocks(self.queries, self._distinct)
        return [result for block in threaded(over_block, blocks) for result in block]

    def _distances(self, run: slice, similarities: np.ndarray) -> np.ndarray:
        if self._distinct is not self.gallery:
            similarities = similarities.take(self._which, axis=1)
        return self._to_distances(run, similarities)
