"""Frame fusion: a tracklet's frames pooled into one vector."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from reidjax.retrieval.inputs import checked_features
from reidjax.vectors import unit_length


def fuse_frames(features: ArrayLike) -> Float[np.ndarray, " d"]:
    """The (frames, d) features of one tracklet as one unit vector, to use like a single image's."""
    return unit_length(checked_features(features, "features").mean(axis=0))
