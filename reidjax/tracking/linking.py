"""Tracklets of many cameras grouped into people."""

import heapq

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from reidjax.errors import UserError
from reidjax.retrieval.centroids import camera_means
from reidjax.retrieval.inputs import checked_features, checked_labels
from reidjax.retrieval.neighbours import nearest_within
from reidjax.vectors import unit_length

LOWEST, HIGHEST = 0.5, 0.8
# People in like clothes are nearer than chance would put them.
LOOKALIKES = 1.15
NEIGHBOURS = 30
CAMERA_PRIOR = 10


def link_tracklets(
    features: ArrayLike, cameras: ArrayLike, spans: ArrayLike | None = None, threshold: float | None = None
) -> Int[np.ndarray, " n"]:
    """Gives each tracklet a person: labels from 0 up, in the order of their first tracklets.

    Groups merge, the most alike first, while the mean cosine between their tracklets reaches `threshold`.
    Each camera's mean is taken off first. Times are compared only within a camera, so cameras may overlap,
    and their clocks may differ.

    Args:
        features: (n, d), each tracklet's frames pooled by `fuse_frames`.
        cameras: (n,), numbers or text.
        spans: (n, 2), first and last times or frames. Two tracklets that overlap in time in one camera
            are never one person.
        threshold: Higher merges fewer strangers, and splits more people. By default it is what
            strangers reach by chance among these tracklets, kept between 0.5 and 0.8.
    """
    vectors = checked_features(features, "features")
    _, seen_by = np.unique(checked_labels(cameras, "cameras", len(vectors), "features"), return_inverse=True)
    times = np.arange(len(vectors)).repeat(2).reshape(-1, 2) if spans is None else np.asarray(spans, float)
    if times.shape != (len(vectors), 2) or not (times[:, 0] <= times[:, 1]).all():
        raise UserError(
            f"`spans` must hold a start and an end, in order, for each of {len(vectors)} tracklets."
        )
    if threshold is not None and not 0 < threshold <= 1:
        raise UserError(f"The threshold for linking must lie above 0 and at most at 1, not {threshold}.")
    vectors = unit_length(vectors - camera_means(vectors, seen_by, CAMERA_PRIOR, 0)[seen_by])
    threshold = threshold or _by_chance(vectors)

    def together(first: list[int], second: list[int]) -> bool:
        overlap = (times[first, :1] <= times[second, 1]) & (times[first, 1:] >= times[second, 0])
        return bool((overlap & (seen_by[first, None] == seen_by[second])).any())

    groups = {index: [index] for index in range(len(vectors))}
    centres = dict(enumerate(vectors))
    near = _alike(vectors, threshold)
    queue = [(-float(vectors[a] @ vectors[b]), a, b) for a in near for b in near[a] if a < b]
    heapq.heapify(queue)
    merged = len(vectors)
    while queue:
        _, first, second = heapq.heappop(queue)
        if first not in groups or second not in groups or together(groups[first], groups[second]):
            continue
        groups[merged] = groups.pop(first) + groups.pop(second)
        centres[merged] = vectors[groups[merged]].mean(axis=0)
        near[merged] = (near.pop(first) | near.pop(second)) & groups.keys()
        del centres[first], centres[second]
        for other in near[merged]:
            near[other].add(merged)
            if (similarity := float(centres[merged] @ centres[other])) >= threshold:
                heapq.heappush(queue, (-similarity, other, merged))
        merged += 1
    labels = np.empty(len(vectors), int)
    for label, group in enumerate(sorted(groups.values(), key=min)):
        labels[group] = label
    return labels


def _by_chance(vectors: Float[np.ndarray, "n d"]) -> float:
    """The best cosine to expect among as many strangers. Its spread depends on the model.

    Strangers scatter about zero, and the half below zero is hardly ever one person.
    """
    sample = vectors[:: 1 + len(vectors) // 500]
    unlike = np.minimum(sample @ sample.T, 0)
    spread = np.sqrt(np.sum(unlike**2) / max(1, np.count_nonzero(unlike)))
    return float(np.clip(LOOKALIKES * spread * np.sqrt(2 * np.log(len(vectors))), LOWEST, HIGHEST))


def _alike(vectors: Float[np.ndarray, "n d"], threshold: float) -> dict[int, set[int]]:
    """Pairs of near neighbours that reach the threshold. Only groups that hold such a pair can merge."""
    found = nearest_within(vectors, NEIGHBOURS)
    near: dict[int, set[int]] = {index: set() for index in range(len(vectors))}
    for row, place in np.argwhere(found.similarities[:, 1:] >= threshold).tolist():
        other = int(found.indices[row, place + 1])
        near[row].add(other)
        near[other].add(row)
    return near
