"""Sums and means of features by label."""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from reidjax.vectors import unit_length


def label_sums(features: Float[np.ndarray, "n d"], labels: Int[np.ndarray, " n"]) -> Float[np.ndarray, "c d"]:
    """The sum of each label's rows. Outliers are left out."""
    rows = np.flatnonzero(labels >= 0)
    entries = np.ones(len(rows), features.dtype), (labels[rows], rows)
    return sparse.csr_array(entries, shape=(labels.max() + 1, len(labels))) @ features


def without_camera_means(
    features: Float[np.ndarray, "n d"],
    cameras: Int[np.ndarray, " n"],
    prior: float,
    towards: np.ndarray | float,
) -> Float[np.ndarray, "n d"]:
    """Takes off what each camera adds to all its rows, and restores their unit length.

    The mean of a few rows is mostly their people, so it is taken with `prior` more that equal `towards`.
    """
    means = (label_sums(features, cameras) + prior * towards) / (np.bincount(cameras)[:, None] + prior)
    return unit_length(features - means.astype(np.float32)[cameras])
