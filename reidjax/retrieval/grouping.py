"""Images grouped into people."""

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike
from scipy.cluster.hierarchy import fcluster, linkage

from reidjax.retrieval.inputs import checked_features


def group_people(features: ArrayLike, cameras: ArrayLike | None = None) -> Int[np.ndarray, " n"]:
    """Gives every row a person, from 0 up."""
    vectors = checked_features(features, "features")
    if len(vectors) == 1:
        return np.zeros(1, int)
    return fcluster(linkage(vectors, "average", "cosine"), 0.5, "distance") - 1
