"""Pair verification: do two images show one person?"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from reidjax.retrieval.scores import Protocol

PAIRS_PER_QUERY = 5
SEED = 0


class TrialPairs(NamedTuple):
    query: Int[np.ndarray, " pairs"]
    gallery: Int[np.ndarray, " pairs"]
    same: Bool[np.ndarray, " pairs"]

    def similarities(self, query: Float[np.ndarray, "q d"], gallery: Float[np.ndarray, "g d"]) -> np.ndarray:
        runs = np.array_split(np.arange(len(self.same)), len(self.same) // 4096 + 1)
        return np.concatenate([(query[self.query[run]] * gallery[self.gallery[run]]).sum(1) for run in runs])


@dataclass(frozen=True)
class Verification:
    """Percentages over `pairs`, half of them of one person. A cosine at or above `threshold` means yes."""

    auc: float
    accuracy: float
    recall: float
    precision: float
    f1: float
    threshold: float
    pairs: int


def trial_pairs(protocol: Protocol) -> tuple[TrialPairs, TrialPairs] | None:
    """Pairs to choose a threshold on, and pairs of other people to score. None with under four people.

    The queries' people are split in two at random. Each query is paired five times with a match, and five
    times with someone else of its half, all from other cameras where cameras are known.
    """
    rng = np.random.default_rng(SEED)
    halves = []
    for people in np.array_split(rng.permutation(np.unique(protocol.query_people)), 2):
        pool = np.flatnonzero(np.isin(protocol.gallery_people, people))
        pool_people, pool_cameras = protocol.gallery_people[pool], protocol.gallery_cameras[pool]
        rows = []
        for query in np.flatnonzero(np.isin(protocol.query_people, people)):
            matches, _ = protocol.matches_and_ignored(int(query))
            others = pool[
                (pool_people != protocol.query_people[query])
                & (pool_cameras != protocol.query_cameras[query])
            ]
            if len(matches) and len(others):
                rows += [(query, image, 1) for image in rng.choice(matches, PAIRS_PER_QUERY)]
                rows += [(query, image, 0) for image in rng.choice(others, PAIRS_PER_QUERY)]
        if not rows:
            return None
        queries, images, same = np.array(rows).T
        halves.append(TrialPairs(queries, images, same.astype(bool)))
    return halves[0], halves[1]


def verify(
    query: Float[np.ndarray, "q d"], gallery: Float[np.ndarray, "g d"], tuning: TrialPairs, scored: TrialPairs
) -> Verification:
    """Scores unit features on `scored`, at the threshold that is most accurate on `tuning`."""
    from sklearn import metrics  # Slow to import, and loading a model should not pay for it.

    false_rates, true_rates, thresholds = metrics.roc_curve(tuning.same, tuning.similarities(query, gallery))
    # The curve starts at an infinite threshold.
    threshold = thresholds[1:][np.argmax((true_rates - false_rates)[1:])]
    similarities = scored.similarities(query, gallery)
    said = similarities >= threshold
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        scored.same, said, average="binary", zero_division=0
    )
    return Verification(
        auc=100 * float(metrics.roc_auc_score(scored.same, similarities)),
        accuracy=100 * float(np.mean(said == scored.same)),
        recall=100 * float(recall),
        precision=100 * float(precision),
        f1=100 * float(f1),
        threshold=float(threshold),
        pairs=len(said),
    )


def roc_points(
    query: Float[np.ndarray, "q d"], gallery: Float[np.ndarray, "g d"], pairs: TrialPairs
) -> Float[np.ndarray, "2 points"]:
    """The percentages of false and of true pairs that are accepted, as the threshold falls."""
    from sklearn.metrics import roc_curve

    return 100 * np.array(roc_curve(pairs.same, pairs.similarities(query, gallery))[:2])
