"""Sums and means of features by label."""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse


def label_sums(features: Float[np.ndarray, "n d"], labels: Int[np.ndarray, " n"]) -> Float[np.ndarray, "c d"]:
    """The sum of each label's rows. Outliers are left out."""
    rows = np.flatnonzero(labels >= 0)
    entries = np.ones(len(rows), features.dtype), (labels[rows], rows)
    return sparse.csr_array(entries, shape=(labels.max() + 1, len(labels))) @ features


def camera_means(
    features: Float[np.ndarray, "n d"],
    cameras: Int[np.ndarray, " n"],
    prior: float = 20,
    towards: float | None = None,
) -> Float[np.ndarray, "cameras d"]:
    """What each camera adds to all its rows.

    The mean of a few rows is mostly their people, so it is taken with `prior` more rows that equal `towards`,
    which is by default the mean of all cameras.
    """
    centre = features.mean(axis=0) if towards is None else towards
    means = (label_sums(features, cameras) + prior * centre) / (np.bincount(cameras)[:, None] + prior)
    return means.astype(np.float32)
