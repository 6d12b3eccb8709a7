"""Signs of whether clustering goes well, none of which needs a label."""

import numpy as np
from jaxtyping import Int
from sklearn.metrics import adjusted_rand_score

from reidjax.training.stage import Collapse, Plan

# Healthy runs merge clusters too, but keep well over this share of their best round's clusters and images.
LEAST_SHARE_OF_PEAK = 0.2


def examine(
    labels: Int[np.ndarray, " n"], cameras: Int[np.ndarray, " n"], before: Plan
) -> tuple[Plan, dict[str, float]]:
    """The plan's entries and the signs for a round's pseudo-labels. Counts are integers, and shares floats.

    Raises `Collapse` where nothing can be learnt.
    """
    clustered = labels >= 0
    clusters, images = len(np.unique(labels[clustered])), int(clustered.sum())
    peak_clusters, peak_images = peaks = np.maximum(before.get("peaks", 0), [clusters, images])
    looser = "Raise --config.clustering.eps, or give more images of each person."
    tighter = "Lower --config.clustering.eps or --config.target.rate."
    if clusters == 0:
        raise Collapse(
            f"Clustering found no cluster: all {len(labels):,} target images are outliers. {looser}"
        )
    if images < LEAST_SHARE_OF_PEAK * peak_images:
        raise Collapse(
            f"Clustering collapsed: {images:,} images are left in clusters, of {peak_images:,}. {looser}"
        )
    if clusters == 1:
        remedy = tighter if 2 * images > len(labels) else looser
        raise Collapse(
            f"Clustering found one cluster, of {images:,} images, and so no people to tell apart. {remedy}"
        )
    if clusters < LEAST_SHARE_OF_PEAK * peak_clusters:
        raise Collapse(
            f"Clustering collapsed: {peak_clusters:,} clusters have merged into {clusters:,}. {tighter}"
        )

    signs: dict[str, float] = {"clusters": clusters, "outliers": len(labels) - images}
    if cameras.max() > 0:
        views = np.unique(np.stack([labels, cameras], axis=1)[clustered], axis=0)
        signs["across_cameras"] = float((np.bincount(views[:, 0]) > 1).sum() / clusters)
    if "labels" in before:
        both = clustered & (before["labels"] >= 0)
        signs["agreement"] = (
            float(adjusted_rand_score(before["labels"][both], labels[both])) if both.any() else 0.0
        )
    return {"labels": labels, "peaks": peaks}, signs


def renumbered(labels: Int[np.ndarray, " n"], capacity: int) -> Int[np.ndarray, " n"]:
    """Labels without gaps, largest cluster first. Clusters past the `capacity` become outliers."""
    sizes = np.bincount(labels[labels >= 0])
    kept = np.argsort(-sizes, kind="stable")[: min(capacity, np.count_nonzero(sizes))]
    numbers = np.full(len(sizes) + 1, -1, np.int32)
    numbers[kept] = np.arange(len(kept))
    return numbers[labels]
