"""Proxies: the mean feature of one cluster in one camera."""

import functools

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from reidjax.reid.pseudo_labelling import renumbered
from reidjax.training.state import Tree
from reidjax.vectors import unit_length

# The sum of 65,000 unit vectors at this scale still fits 32 bits.
FIXED_POINT = 2**15

Labels = Int[np.ndarray, " n"]
Features = Float[Array | np.ndarray, "n branches d"]


def assign_proxies(labels: Labels, cameras: Labels, capacity: int) -> Labels:
    """Each image's proxy, or -1 for an outlier.

    With many cameras there may be more proxies than `capacity`. An image that would be alone in its proxy
    then joins its cluster's largest.
    """
    views = np.where(labels >= 0, labels.astype(np.int64) * (cameras.max() + 1) + cameras, -1)
    proxies = renumbered(views, len(views))
    if proxies.max() < capacity:
        return proxies
    # Proxies are numbered from the largest down.
    largest = np.full(labels.max() + 2, len(views))
    np.minimum.at(largest, labels, proxies)
    alone = np.bincount(proxies + 1)[proxies + 1] == 1
    return renumbered(np.where(alone, largest[labels], proxies), capacity)


def memory_of(
    features: Features, labels: Labels, cameras: Labels, proxies: Labels, capacity: int
) -> tuple[Tree, Tree]:
    """The buffer of the proxies' features, and the constants that say whose each is.

    Unused slots have cluster and camera -1. `crossing` marks the clusters that several cameras see.
    """
    used = proxies >= 0
    owners = np.full((2, capacity), -1, np.int32)
    views, sizes = np.unique(np.stack([proxies, labels, cameras])[:, used], axis=1, return_counts=True)
    # A proxy that strays have joined has the camera of most of its images, which is written last.
    for proxy, cluster, camera in views.T[np.argsort(sizes, kind="stable")]:
        owners[:, proxy] = cluster, camera
    crossing = ~np.isin(owners[0], np.flatnonzero(np.bincount(views[1]) == 1))
    return (
        {"proxies": {"features": _means(features, proxies, capacity)}},
        {"proxies": {"clusters": owners[0], "cameras": owners[1], "crossing": crossing}},
    )


@functools.partial(jax.jit, static_argnums=2)
def _means(features: Array, proxies: Array, capacity: int) -> Float[Array, "branches capacity d"]:
    # A GPU's scatter adds in any order, so sums are of whole numbers, which keeps runs repeatable.
    whole = (unit_length(features) * FIXED_POINT).round().astype(np.int32)
    return unit_length(jax.ops.segment_sum(whole, proxies, capacity).astype(np.float32)).swapaxes(0, 1)
