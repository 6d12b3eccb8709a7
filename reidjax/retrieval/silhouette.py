"""How well clusters stand apart (Rousseeuw, 1987)."""

import numpy as np
from jaxtyping import Float, Int

from reidjax.retrieval.centroids import label_sums

# The most rows that are scored, and the most similarities that are held.
ROWS, SIMILARITIES = 4000, 2**25


def silhouette(
    vectors: Float[np.ndarray, "n d"], labels: Int[np.ndarray, " n"], alone: float = 0.0, most: int = ROWS
) -> float:
    """The mean silhouette by cosine, of at `most` rows. An outlier's is 0, and a lone row's is `alone`."""
    rows, sizes = np.flatnonzero(labels >= 0), np.bincount(labels + 1)[1:]
    if np.count_nonzero(sizes) < 2:
        return 0.0
    means = label_sums(vectors, labels) / np.maximum(sizes, 1)[:, None].astype(np.float32)
    sample = rows[:: 1 + len(rows) // min(most, SIMILARITIES // len(means))]
    similarities, size = vectors[sample] @ means.T, sizes[labels[sample]]
    own = np.arange(len(sample)), labels[sample]
    inside = (similarities[own] * size - 1) / np.maximum(size - 1, 1)
    similarities[own] = -1
    outside = similarities.max(1)
    scores = np.where(size > 1, (inside - outside) / np.maximum(1 - np.minimum(inside, outside), 1e-6), alone)
    return float(scores.mean() * len(rows) / len(labels))
