"""Scores a model on a data set's query and gallery."""

from dataclasses import asdict
from typing import Any

import numpy as np

from reidjax.data.images import Size, read_all
from reidjax.data.records import Dataset
from reidjax.errors import UserError
from reidjax.inference.model import Model
from reidjax.retrieval.fusion import fuse_frames
from reidjax.retrieval.scores import ApFormula, Protocol, evaluate_retrieval
from reidjax.retrieval.verification import trial_pairs, verify


class Evaluation:
    """Checks and decodes a test set once, to score any number of models on it."""

    def __init__(self, dataset: Dataset, size: Size) -> None:
        query, gallery = dataset.query, dataset.gallery
        if query.people is None or gallery.people is None:
            missing = "query" if query.people is None else "gallery"
            raise UserError(f"{dataset.root} has no labelled {missing} images, so there is nothing to score.")
        self._labels: tuple[Any, ...] = query.people, gallery.people
        if query.cameras is not None and gallery.cameras is not None:
            cameras = query.cameras, gallery.cameras
            # With one camera, ignoring the query's own would leave nothing.
            self._labels += cameras if len(np.union1d(*cameras)) > 1 else ()
        self._protocol = Protocol(*self._labels)
        if not self._protocol.matched_queries():
            where = " in another camera" if len(self._labels) > 2 else ""
            raise UserError(
                f"No query of {dataset.root} has its person in the gallery{where}, so none can be scored."
            )
        self._pairs = trial_pairs(self._protocol)
        self._query, _ = read_all(query.paths, size, "reading the queries")
        self._gallery, _ = read_all(gallery.paths, size, "reading the gallery")

    def score(
        self, model: Model, rerank: bool = False, fuse: bool = False, ap_formula: ApFormula = "hits"
    ) -> dict[str, Any]:
        """Retrieval scores and pair verification, as `reidjax evaluate --json` prints them.

        With `fuse`, each query is pooled with the gallery's images of its person in its camera. Scoring
        ignores those images, so none of them can be found as a match.
        """
        query, gallery = model.embed_together(self._query), model.embed_together(self._gallery)
        if fuse:
            frames = [self._protocol.judge(row)[1] for row in range(len(query))]
            if not any(map(len, frames)):
                raise UserError("The gallery has no further frames of any query's person and camera to fuse.")
            query = np.stack(
                [fuse_frames([own, *gallery[more]]) for own, more in zip(query, frames, strict=True)]
            )
        scores = asdict(
            evaluate_retrieval(query, gallery, *self._labels, rerank=rerank, ap_formula=ap_formula)
        )
        del scores["cmc"]
        verification = asdict(verify(query, gallery, *self._pairs)) if self._pairs else None
        return scores | {"fused": fuse, "verification": verification}
