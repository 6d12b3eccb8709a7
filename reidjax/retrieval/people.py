"""Finds the people among a site's images, however many images each has and however the cameras share them."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from reidjax.data.domains import TrackletLabels
from reidjax.data.records import members
from reidjax.retrieval import jaccard
from reidjax.retrieval.centroids import camera_means, label_sums
from reidjax.retrieval.clustering import dbscan
from reidjax.retrieval.inputs import distinct_rows
from reidjax.retrieval.neighbours import nearest_favouring_others
from reidjax.retrieval.silhouette import silhouette
from reidjax.retrieval.whitening import Vectors, explained_by, half_whitened, principal_components, whitening
from reidjax.settings import Count, InnerShare, Settings
from reidjax.threads import threaded
from reidjax.vectors import unit_length

Labels = Int[np.ndarray, " n"]
Clusterer = Callable[[int], Labels]
"""From k1 to each image's label."""

COMPONENTS, FIRST_COMPONENTS = 384, 256
# By how much another reach's silhouette must be better. Frames taken moments apart always make tight little
# clusters, so a narrower one needs more.
WIDER, NARROWER = 1.08, 1.25
# With several cameras, that follows the share of its clusters that cross them, which such frames do not.
NARROWER_BY_CROSSING = (0.35, 0.9), (1.35, 1.1)
LEAST_REACH, MOST_REACH = 4, 160
LEAST_IMAGES = 4


class Clustering(Settings):
    eps: InnerShare = 0.5
    """DBSCAN's radius, in Jaccard distance."""
    k1: Count = 20
    """The k-reciprocal neighbours of the Jaccard distance. About the images per person."""
    k2: Count = 6
    """The neighbours that query expansion averages in the Jaccard distance."""
    min_samples: Count = 4
    """DBSCAN's least number of images around a core point."""
    fit_k1: bool = True
    """Whether k1 is fitted to the data, from its value here. k2 and min_samples shrink with it."""
    cameras: bool = True
    """Whether the target's cameras are used, where it has them."""


class Site(NamedTuple):
    """What is known of some images besides their features."""

    cameras: Labels
    backgrounds: Float[np.ndarray, "n statistics"] | None = None
    """Used where there is one camera, which may stand for many unknown ones."""
    tracklets: TrackletLabels | None = None

    def nuisance(self, vectors: Vectors) -> Vectors:
        """The part of each row that comes from its camera, and not from its person."""
        if self.backgrounds is not None and not self.cameras.any():
            return explained_by(vectors, self.backgrounds)
        return camera_means(vectors, self.cameras)[self.cameras]


class People(NamedTuple):
    labels: Labels
    """-1 for an outlier."""
    headcount: int
    """How many people the clusters amount to."""
    supported: int
    """The same, of those with enough images to train on."""
    silhouette: float
    crossing: float
    """The share of the clusters that several cameras see, or 1 where there is one camera."""
    k1: int


def find_people(features: Vectors, site: Site, settings: Clustering, earlier: Labels | None = None) -> People:
    """Whitens by the spread within the `earlier` clusters, or else within rough ones, and clusters.

    The frames of a tracklet, like exact duplicates, are clustered as one.
    """
    units = _Units(features, site)
    vectors, variances = principal_components(unit_length(features - site.nuisance(features)), COMPONENTS)
    k1 = max(min(LEAST_REACH, settings.k1), round(settings.k1 / units.frames))
    if earlier is None:
        if site.tracklets is None:
            # Without clusters to go by, the axes of most variance are damped by half.
            first = min(FIRST_COMPONENTS, len(vectors) // 4 + 8)
            rough = half_whitened(vectors[:, :first], variances[:first])
        else:
            rough = vectors @ whitening(vectors, units.numbers)
        earlier = units.with_lone_tracklets(units.clusterer(units.pooled(rough), settings, k1)(k1))
    whitened = unit_length(vectors @ whitening(vectors, earlier))
    pooled = units.pooled(whitened)
    cluster = units.clusterer(pooled, settings, 2 * k1 if settings.fit_k1 else k1)
    if settings.fit_k1:
        k1 = _best_reach(k1, cluster, whitened, site.cameras, units.count)
    labels = cluster(k1)
    firsts, everyone = np.unique(units.numbers, return_index=True)[1], units.with_lone_tracklets(labels)
    return People(
        everyone,
        _headcount(everyone, 2),
        _headcount(labels, LEAST_IMAGES),
        silhouette(pooled, labels[firsts]),
        share_across_cameras(labels, site.cameras) if site.cameras.any() else 1.0,
        round(k1 * units.frames),
    )


def _best_reach(k1: int, cluster: Clusterer, vectors: Vectors, cameras: Labels, units: int) -> int:
    """The k1 whose clusters have the best silhouette, where any but the given one has to win clearly."""

    @functools.cache
    def merit(reach: int) -> float:
        handicap = 1 if reach == k1 else WIDER if reach > k1 else NARROWER
        if reach < k1 and cameras.any():
            handicap = np.interp(share_across_cameras(cluster(reach), cameras), *NARROWER_BY_CROSSING)
        return silhouette(vectors, cluster(reach)) / handicap

    widest = min(MOST_REACH, units / 2)
    narrow = [each for each in (k1, k1 // 2, k1 // 4) if each >= min(k1, LEAST_REACH)]
    # Most sites need all of these, so they are tried at once, the slowest first.
    list(threaded(merit, [2 * k1] * (2 * k1 <= widest) + narrow))
    best = max(narrow, key=merit)
    while best >= k1 and 2 * best <= widest and merit(2 * best) > merit(best):
        best *= 2
    return best


def share_across_cameras(labels: Labels, cameras: Labels) -> float:
    count = cameras.max() + 1
    views = np.bincount(np.unique((labels.astype(np.int64) * count + cameras)[labels >= 0]) // count)
    return float((views > 1).sum() / max(1, np.count_nonzero(views)))


def _headcount(labels: Labels, least: int) -> int:
    """The perplexity of the clusters: their number if they are of one size, and near 1 if one holds most."""
    sizes = np.bincount(labels + 1)[1:]
    shares = sizes[sizes >= least] / max(1, sizes[sizes >= least].sum())
    return round(np.exp(-shares @ np.log(shares))) if len(shares) else 0


class _Units:
    """What is clustered: tracklets where there are any, and otherwise distinct images."""

    def __init__(self, features: Vectors, site: Site) -> None:
        self._tracklets = site.tracklets
        self.numbers = distinct_rows(features)[1] if site.tracklets is None else site.tracklets.numbers
        self._sizes = np.bincount(self.numbers)
        self.count = len(self._sizes)
        self.frames = 1.0 if site.tracklets is None else len(features) / self.count
        self._cameras = site.cameras[np.unique(self.numbers, return_index=True)[1]]

    def pooled(self, vectors: Vectors) -> Vectors:
        return unit_length(label_sums(unit_length(vectors), self.numbers))

    def clusterer(self, pooled: Vectors, settings: Clustering, reach: int) -> Clusterer:
        """One search for neighbours serves every k1 up to `reach`."""
        copies = self._sizes if self._tracklets is None else np.ones(self.count, int)
        lists = nearest_favouring_others(pooled, self._cameras, max(reach, settings.k2))

        @functools.cache
        def cluster(k1: int) -> Labels:
            nonlocal lists
            if lists.shape[1] < min(k1, self.count):
                lists = nearest_favouring_others(pooled, self._cameras, max(MOST_REACH, settings.k2))
            share = min(1, k1 / settings.k1)
            k2 = max(1, round(share * settings.k2))
            least = max(min(2, settings.min_samples), round(min(1, 2 * share) * settings.min_samples))
            encoding = jaccard.encode_lists(pooled, lists, k1, k2)
            labels = dbscan(encoding, settings.eps, least, copies, np.zeros(self.count, np.float32))
            return self._apart(labels, pooled)[self.numbers]

        return cluster

    def _apart(self, labels: Labels, pooled: Vectors) -> Labels:
        """Of tracklets that one camera saw at once, only the one most like its cluster stays in it."""
        if self._tracklets is None or (spans := self._tracklets.spans) is None or labels.max() < 0:
            return labels
        closeness = (pooled * label_sums(pooled, labels)[labels]).sum(1)
        for rows in members(labels.astype(np.int64) * (self._cameras.max() + 1) + self._cameras):
            kept: list[int] = []
            for row in rows[np.argsort(-closeness[rows], kind="stable")] if labels[rows[0]] >= 0 else ():
                if ((spans[kept, 0] <= spans[row, 1]) & (spans[kept, 1] >= spans[row, 0])).any():
                    labels[row] = -1
                else:
                    kept.append(row)
        return labels

    def with_lone_tracklets(self, labels: Labels) -> Labels:
        """A tracklet that joins no cluster still shows one person."""
        if self._tracklets is None:
            return labels
        lone = (labels < 0) & (self._sizes[self.numbers] > 1)
        merged = labels.copy()
        merged[lone] = labels.max() + 1 + np.unique(self.numbers[lone], return_inverse=True)[1]
        return merged
