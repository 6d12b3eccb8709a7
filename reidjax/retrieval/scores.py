"""mAP, CMC and mINP, from the ranks of the true matches alone."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from reidjax.errors import UserError
from reidjax.retrieval.inputs import checked_features, checked_labels
from reidjax.retrieval.ranking import Ranking

ApFormula = Literal["hits", "trapezoid"]


@dataclass(frozen=True)
class Scores:
    """Percentages over the `queries` that have a match; `skipped_queries` have none."""

    map: float
    rank1: float
    rank5: float
    rank10: float
    minp: float
    ap_formula: ApFormula
    reranked: bool
    queries: int
    skipped_queries: int
    cmc: tuple[float, ...] = field(repr=False)
    """The share of queries with a match among their first 1, 2, ... 50 results."""


class Protocol:
    """Which gallery images are a query's matches, and which are ignored."""

    def __init__(
        self,
        query_ids: np.ndarray,
        gallery_ids: np.ndarray,
        query_cameras: np.ndarray | None = None,
        gallery_cameras: np.ndarray | None = None,
    ) -> None:
        self.query_people, self.gallery_people = _shared_codes(query_ids, gallery_ids)
        if query_cameras is None or gallery_cameras is None:
            # Without cameras, no gallery image shares the query's.
            query_cameras, gallery_cameras = np.zeros(len(query_ids)), np.ones(len(gallery_ids))
        self.query_cameras, self.gallery_cameras = _shared_codes(query_cameras, gallery_cameras)
        self._by_person = np.argsort(self.gallery_people, kind="stable")
        self._spans = np.searchsorted(
            self.gallery_people[self._by_person], self.query_people[:, None] + [0, 1]
        )

    def matches_and_ignored(
        self, query: int
    ) -> tuple[Int[np.ndarray, " matches"], Int[np.ndarray, " ignored"]]:
        """The query's person in other cameras, and in its own."""
        same_person = self._by_person[slice(*self._spans[query])]
        same_camera = self.gallery_cameras[same_person] == self.query_cameras[query]
        return same_person[~same_camera], same_person[same_camera]

    def matched_queries(self) -> int:
        return sum(len(self.matches_and_ignored(query)[0]) > 0 for query in range(len(self._spans)))


def _shared_codes(query: np.ndarray, gallery: np.ndarray) -> list[np.ndarray]:
    return np.split(np.unique(np.concatenate([query, gallery]), return_inverse=True)[1], [len(query)])


def evaluate_retrieval(
    query: ArrayLike,
    gallery: ArrayLike,
    query_ids: ArrayLike,
    gallery_ids: ArrayLike,
    query_cameras: ArrayLike | None = None,
    gallery_cameras: ArrayLike | None = None,
    rerank: bool = False,
    *,
    ap_formula: ApFormula = "hits",
) -> Scores:
    """Scores how well each query finds its person in the gallery. A tie puts the wrong person first.

    Args:
        query: (q, d), compared by cosine.
        gallery: (g, d).
        query_ids: (q,), numbers or text.
        gallery_ids: (g,).
        query_cameras: (q,). Gallery images with both the query's person and its camera are ignored.
        gallery_cameras: (g,). Give both cameras or neither.
        rerank: Whether to apply k-reciprocal re-ranking, with k1 20, k2 6 and λ 0.3.
        ap_formula: `hits` is the mean precision at the matches, as in most Python code. `trapezoid` is
            the area under the precision-recall curve, as in Market-1501's own code, and is a little lower.
    """
    queries, keys = checked_features(query, "query"), checked_features(gallery, "gallery")
    if queries.shape[1] != keys.shape[1]:
        raise UserError(f"`query` has {queries.shape[1]} dimensions, but `gallery` has {keys.shape[1]}.")
    if ap_formula not in ("hits", "trapezoid"):
        raise UserError(f"`ap_formula` must be 'hits' or 'trapezoid', not {ap_formula!r}.")
    if (query_cameras is None) != (gallery_cameras is None):
        raise UserError("Give both `query_cameras` and `gallery_cameras`, or neither.")
    labels = [
        checked_labels(query_ids, "query_ids", len(queries), "query"),
        checked_labels(gallery_ids, "gallery_ids", len(keys), "gallery"),
    ]
    if query_cameras is not None and gallery_cameras is not None:
        labels.append(checked_labels(query_cameras, "query_cameras", len(queries), "query"))
        labels.append(checked_labels(gallery_cameras, "gallery_cameras", len(keys), "gallery"))

    protocol = Protocol(*labels)
    if not protocol.matched_queries():
        where = "" if query_cameras is None else " in another camera"
        raise UserError(f"No person of `query_ids` is in `gallery_ids`{where}, so there is nothing to score.")
    return score_ranking(Ranking(queries, keys, rerank), protocol, ap_formula)


def score_ranking(ranking: Ranking, protocol: Protocol, ap_formula: ApFormula) -> Scores:
    """The scores of a ranking in which at least one query has a match."""
    measured = ranking.map(
        lambda query, distances: measure(distances, *protocol.matches_and_ignored(query), ap_formula)
    )
    precisions, first_ranks, penalties = np.array([each for each in measured if each]).T
    cmc = tuple(100 * float(np.mean(first_ranks <= rank)) for rank in range(1, 51))
    return Scores(
        map=100 * float(precisions.mean()),
        rank1=cmc[0],
        rank5=cmc[4],
        rank10=cmc[9],
        minp=100 * float(penalties.mean()),
        ap_formula=ap_formula,
        reranked=ranking.reranked,
        queries=len(precisions),
        skipped_queries=len(measured) - len(precisions),
        cmc=cmc,
    )


class Measures(NamedTuple):
    """One query's average precision, the rank of its first match, and its inverse negative penalty."""

    ap: float
    first_rank: int
    inp: float


def measure(
    distances: Float[np.ndarray, " g"], matches: np.ndarray, ignored: np.ndarray, ap_formula: ApFormula
) -> Measures | None:
    """None for a query without a match. Overwrites `distances`."""
    if not len(matches):
        return None
    found = np.sort(distances[matches])
    distances[matches] = distances[ignored] = np.inf
    ahead = np.sort(distances[distances <= found[-1]])
    hits = np.arange(1, len(found) + 1)
    ranks = ahead.searchsorted(found, side="right") + hits
    precisions = hits / ranks
    if ap_formula == "trapezoid":
        before = np.where(ranks == 1, 1, (hits - 1) / np.maximum(ranks - 1, 1))
        precisions = (precisions + before) / 2
    return Measures(precisions.sum() / len(ranks), ranks[0], len(ranks) / ranks[-1])
