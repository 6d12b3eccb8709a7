"""Scores a model on a data set's query and gallery."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from reidjax.data.domains import fingerprint
from reidjax.data.images import Size, read_all
from reidjax.data.records import Dataset
from reidjax.errors import UserError
from reidjax.inference.model import Model
from reidjax.retrieval.fusion import fuse_frames
from reidjax.retrieval.inputs import checked_features
from reidjax.retrieval.ranking import Ranking
from reidjax.retrieval.scores import ApFormula, Protocol, Scores, score_ranking
from reidjax.retrieval.verification import roc_points, trial_pairs, verify


@dataclass(frozen=True)
class Outcome:
    """What a report needs of one scoring."""

    ranking: Ranking
    scores: Scores
    roc: np.ndarray | None


class Evaluation:
    """Checks and decodes a test set once, to score any number of models on it."""

    def __init__(self, dataset: Dataset, size: Size) -> None:
        self.dataset, self.name = dataset, dataset.root
        self.latest: Outcome | None = None
        query, gallery = dataset.query, dataset.gallery
        if query.people is None or gallery.people is None:
            missing = "query" if query.people is None else "gallery"
            raise UserError(f"{dataset.root} has no labelled {missing} images, so there is nothing to score.")
        labels: tuple[Any, ...] = query.people, gallery.people
        if (query.cameras is None) != (gallery.cameras is None):
            raise UserError(
                f"{dataset.root} needs cameras for both the queries and the gallery, or for neither."
            )
        if query.cameras is not None and gallery.cameras is not None:
            cameras = query.cameras, gallery.cameras
            # With one camera, ignoring the query's own would leave nothing.
            labels += cameras if len(np.union1d(*cameras)) > 1 else ()
        self.protocol = Protocol(*labels)
        if not self.protocol.matched_queries():
            where = " in another camera" if len(labels) > 2 else ""
            raise UserError(
                f"No query of {dataset.root} has its person in the gallery{where}, so none can be scored."
            )
        self.cameras = np.union1d(*labels[2:]) if labels[2:] else np.array([])
        """The names of the cameras that `protocol` numbers. Empty where scoring takes no account of them."""
        self._pairs = trial_pairs(self.protocol)
        self._query, query_digests = read_all(query.paths, size, "reading the queries")
        self._gallery, gallery_digests = read_all(gallery.paths, size, "reading the gallery")
        self.fingerprint = fingerprint(query_digests, gallery_digests)

    def score(
        self, model: Model, rerank: bool = False, fuse: bool = False, ap_formula: ApFormula = "hits"
    ) -> dict[str, Any]:
        """Retrieval scores and pair verification, as `reidjax evaluate --json` prints them.

        With `fuse`, each query is pooled with the gallery's images of its person in its camera. Scoring
        ignores those images, so none of them can be found as a match.
        """
        self.latest = None
        query, gallery = model.embed_together(self._query), model.embed_together(self._gallery)
        if fuse:
            frames = [self.protocol.judge(row)[1] for row in range(len(query))]
            if not any(map(len, frames)):
                raise UserError("The gallery has no further frames of any query's person and camera to fuse.")
            query = np.stack(
                [fuse_frames([own, *gallery[more]]) for own, more in zip(query, frames, strict=True)]
            )
        ranking = Ranking(checked_features(query, "query"), checked_features(gallery, "gallery"), rerank)
        scores = score_ranking(ranking, self.protocol, ap_formula)
        verification = asdict(verify(query, gallery, *self._pairs)) if self._pairs else None
        self.latest = Outcome(ranking, scores, self._pairs and roc_points(query, gallery, self._pairs[1]))
        summary = {name: value for name, value in asdict(scores).items() if name != "cmc"}
        return summary | {"fused": fuse, "verification": verification}

    def summary(self, scores: dict[str, Any]) -> tuple[str, dict[str, float]]:
        figures = {key: scores[key] for key in ("map", "rank1", "minp")}
        auc = {"auc": scores["verification"]["auc"]} if scores["verification"] else {}
        return f"mAP {scores['map']:.1f}, rank-1 {scores['rank1']:.1f}", figures | auc

    def pixels(self, split: str, row: int) -> np.ndarray:
        """An image of the `query` or the `gallery`, as the model sees it."""
        return (self._query if split == "query" else self._gallery)[row : row + 1][0]
