"""k-reciprocal re-ranking (Zhong et al., 2017), a block of queries at a time."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from reidjax.retrieval import jaccard
from reidjax.retrieval.inputs import distinct_rows

JACCARD_WEIGHT = 0.7


def reranker(
    query: Float[np.ndarray, "q d"], gallery: Float[np.ndarray, "g d"], k1: int = 20, k2: int = 6
) -> Callable[[slice, np.ndarray], np.ndarray]:
    """A function from a run of queries, with their cosines to the gallery, to their re-ranked distances.

    The distance is 0.7 Jaccard + 0.3 d² / the query's largest d². Features have unit length.
    """
    features = np.concatenate([query, gallery])
    firsts, which = distinct_rows(features)
    if len(firsts) < len(features):
        features = features[firsts]
    (weights, _), largest = jaccard.encode_scaled(features, k1, k2)
    query_rows, gallery_rows = which[: len(query)], which[len(query) :]
    gallery_roots = weights[gallery_rows].sqrt().T.tocsr()

    def rerank(run: slice, similarities: np.ndarray) -> np.ndarray:
        rows = query_rows[run]
        distances = 1 - similarities
        distances *= 2 * (1 - JACCARD_WEIGHT) / largest[rows, None]
        distances += JACCARD_WEIGHT
        first, second = jaccard.candidates(weights[rows].sqrt(), gallery_roots, limit=1)
        shared = 1 - jaccard.distances(weights, rows[first], gallery_rows[second])
        distances[first, second] -= JACCARD_WEIGHT * shared
        return distances

    return rerank
