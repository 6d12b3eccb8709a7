"""A round's pseudo-labels, for every method that clusters: embed, normalise, cluster and check."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from reidjax import parallel
from reidjax.data.domains import Target
from reidjax.data.streams import Pixels
from reidjax.reid.encoder import Encoder
from reidjax.reid.model import ReidModel
from reidjax.retrieval.people import share_across_cameras
from reidjax.training.stage import DIVERGED, Collapse
from reidjax.training.state import HostState, Tree
from reidjax.vectors import unit_length

Branches = Float[np.ndarray, "n branches d"]

# Healthy runs merge clusters too, but keep well over this share of their best round's clusters and images.
LEAST_SHARE_OF_PEAK = 0.2
LARGEST_SHARE = 0.9


class Embedded(NamedTuple):
    features: Branches
    """Before the necks."""
    normalised: Float[Array, "n branches d"]
    """After necks with the statistics of these images, and at unit length. It stays on the device."""


def embed(model: ReidModel, pixels: Pixels) -> Embedded:
    features = model.embed_together(pixels, before_neck=True)
    backbone = model.encoder.backbone.NAME
    rest = {
        kind: {name: part for name, part in parts.items() if name != backbone}
        for kind, parts in model.variables.items()
    }
    normalised, finite = _normalised(model.encoder, jax.device_put(rest, jax.local_devices()[0]), features)
    if not finite:
        raise Collapse(DIVERGED)
    return Embedded(features, normalised)


@functools.partial(jax.jit, static_argnums=0)
def _normalised(encoder: Encoder, variables: Tree, features: Array) -> tuple[Array, Array]:
    necked, _ = encoder.apply(variables, features, train=True, method="neck", mutable=["batch_stats"])
    # Through the mean, a row that is not finite spoils all.
    return unit_length(necked), jnp.isfinite(necked[0]).all()


def pseudo_label(
    model: ReidModel, target: Target, cluster: Callable[[Array], HostState]
) -> tuple[Embedded, HostState]:
    """All hosts embed, and the primary calls `cluster` on the normalised features for their `labels`."""
    embedded = embed(model, target.on_devices)
    return embedded, parallel.on_primary(lambda: cluster(embedded.normalised))


def round_metrics(
    labels: Int[np.ndarray, " n"], cameras: Int[np.ndarray, " n"], before: HostState
) -> dict[str, float]:
    """Figures that need no label. `before` is the host state of the round before."""
    clustered = labels >= 0
    clusters = len(np.unique(labels[clustered]))
    metrics: dict[str, float] = {"clusters": clusters, "outliers": int((~clustered).sum())}
    if cameras.max() > 0 and clusters:
        metrics["across_cameras"] = share_across_cameras(labels, cameras)
    if "labels" in before:
        from sklearn.metrics import adjusted_rand_score  # Slow to import, and configs import this.

        both = clustered & (before["labels"] >= 0)
        metrics["agreement"] = (
            float(adjusted_rand_score(before["labels"][both], labels[both])) if both.any() else 0.0
        )
    return metrics


def check(labels: Int[np.ndarray, " n"], before: HostState, k1: int = 0) -> HostState:
    """Raises `Collapse` where nothing can be learnt. Returns the most clusters and images of any round."""
    clustered = labels >= 0
    clusters, images = len(np.unique(labels[clustered])), int(clustered.sum())
    # A `k1` that has grown since the round before rightly makes fewer clusters.
    shrunk = min(1, before["k1"] / k1) if k1 and "k1" in before else 1
    earlier = (before.get("peaks", 0) * np.array([shrunk, 1])).astype(int)
    peak_clusters, peak_images = peaks = np.maximum(earlier, [clusters, images])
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

    if np.bincount(labels[clustered]).max() > LARGEST_SHARE * images:
        raise Collapse(f"Clustering collapsed: one cluster holds nearly all {images:,} images. {tighter}")
    return {"peaks": peaks}


def renumbered(labels: Int[np.ndarray, " n"], capacity: int) -> Int[np.ndarray, " n"]:
    """Labels without gaps, largest cluster first. Clusters past the `capacity` become outliers."""
    sizes = np.bincount(labels[labels >= 0])
    kept = np.argsort(-sizes, kind="stable")[: min(capacity, np.count_nonzero(sizes))]
    numbers = np.full(len(sizes) + 1, -1, np.int32)
    numbers[kept] = np.arange(len(kept))
    return numbers[labels]
