"""Scores a keypoint model on labelled people."""

from typing import Any

import numpy as np

from reidjax import parallel
from reidjax.data.coco import Poses
from reidjax.data.domains import fingerprint
from reidjax.data.images import read_all, subset
from reidjax.data.poses import labels_of
from reidjax.inference.keypoint_model import KeypointModel
from reidjax.keypoints.scores import RADIUS, keypoint_scores


class KeypointEvaluation:
    """Checks and decodes a test set once, to score models with the joints and size of `model`.

    A joint that the set labels for nobody is not scored, and nor is a person with no labelled joint.
    """

    def __init__(self, poses: Poses, model: KeypointModel) -> None:
        self.name, labels = poses.file, labels_of(poses, model.joints)
        rows, self._scored = (np.flatnonzero(labels[..., 2].any(axis)) for axis in (1, 0))
        self._labels, self._boxes = labels[rows][:, self._scored], poses.boxes[rows]
        self._pixels, digests = read_all(
            [poses.crops[row] for row in rows], model.size, "reading the test set"
        )
        self.fingerprint = fingerprint(digests, self._boxes, self._labels)

    def score(self, model: KeypointModel) -> dict[str, Any]:
        """The scores as `reidjax evaluate --json` prints them."""
        peaks = parallel.across_hosts(
            lambda share: model.peaks(subset(self._pixels, share)), len(self._pixels)
        )
        found = model.in_boxes(peaks, self._boxes)[:, self._scored]
        sides, threshold = (
            (self._boxes[:, 2:] - self._boxes[:, :2]).max(1),
            model.network.architecture.threshold,
        )
        by_joint = {
            model.joints[joint]: keypoint_scores(
                found[:, [column]], self._labels[:, [column]], sides, threshold
            )
            for column, joint in enumerate(self._scored)
        }
        about = {"people": len(found), "threshold": threshold, "radius": RADIUS, "joints": by_joint}
        return {**keypoint_scores(found, self._labels, sides, threshold), **about}

    def summary(self, scores: dict[str, Any]) -> tuple[str, dict[str, float]]:
        figures = {key: scores[key] for key in ("f1", "ppv", "tpr", "pck")}
        return ", ".join(f"{key.upper()} {value:.1f}" for key, value in figures.items()), figures
