"""One camera's tracks, recorded frame by frame and then gathered into tracklets. No picture is kept."""

from array import array
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from reidjax.data.records import members
from reidjax.retrieval.centroids import label_sums
from reidjax.tracking import joining
from reidjax.tracking.appearance import Features
from reidjax.tracking.association import MIN_SCORE, Association, evidence
from reidjax.tracking.boxes import Detections
from reidjax.tracking.footage.mot import MotRows
from reidjax.vectors import unit_length

# A tracklet that is briefer, or has less evidence, is taken for the detector's mistake.
LEAST_SECONDS, LEAST_EVIDENCE = 0.4, 10.0
# Footage with fewer frames a second has fewer boxes to show for a person, and needs less evidence.
FULL_RATE = 5.0
# In the results, a score of 0.000 marks a box that fills a gap.
LEAST_SCORE = 0.001


class Tracklets(NamedTuple):
    rows: MotRows
    """The detections that belong to a tracklet. Identities count from 1."""
    features: Float[np.ndarray, "tracklets d"] | None
    """Each one's fused frames, if there were pictures."""
    times: Float[np.ndarray, " n"]
    """Each row's, in seconds."""


class Recorder:
    def __init__(self, min_score: float = MIN_SCORE) -> None:
        self._association = Association(min_score)
        self._table = array("d")
        self._sums: list[np.ndarray] = []
        self.detected_share = 1.0
        """The share of the footage's frames that the detector saw. The others are not added."""

    def add(self, frame: int, time: float, found: Detections, features: Features | None) -> None:
        tracks, identities = self._association.step(time, found, features)
        rows = np.empty((len(tracks), 9))
        rows[:, 0], rows[:, 1], rows[:, 2:6], rows[:, 6] = frame, tracks, found.boxes, found.scores
        rows[:, 7], rows[:, 8] = identities, time
        rows[abs(found.scores) < LEAST_SCORE, 6] = LEAST_SCORE
        if features is not None:
            for track, feature in zip(tracks[tracks >= 0], features[tracks >= 0], strict=True):
                if track == len(self._sums):
                    self._sums.append(np.zeros_like(feature))
                self._sums[track] += feature
        # Last, so that after an interrupt every recorded track has its features.
        self._table.frombytes(rows[tracks >= 0].tobytes())

    def online(self) -> Tracklets:
        """The tracks as they were reported at each frame."""
        tracks, identities, times, sums = self._columns()
        labels = np.full(tracks.identities.max(initial=-1) + 1, -1)
        np.maximum.at(labels, tracks.identities, identities - 1)
        return _gathered(tracks.take(identities > 0), times[identities > 0], labels, sums)

    def joined(self) -> Tracklets:
        """The tracks with hindsight: from their first boxes, joined across gaps, and without flickers."""
        if not self._table:
            return self.online()
        tracks, _, times, sums = self._columns()
        chains = joining.join(tracks, times, sums, self._association)
        rate = self.detected_share * np.ptp(tracks.frames) / max(np.ptp(times), 1e-9)
        needed = LEAST_EVIDENCE * min(1, rate / FULL_RATE)
        lasting = np.array(
            [
                np.ptp(times[group]) >= LEAST_SECONDS and evidence(tracks.scores[group]).sum() >= needed
                for group in members(chains[tracks.identities])
            ]
        )
        return _gathered(tracks, times, np.where(lasting, lasting.cumsum() - 1, -1)[chains], sums)

    def _columns(self) -> tuple[MotRows, np.ndarray, np.ndarray, np.ndarray | None]:
        """The boxes by track, their identities and times, and each track's summed features."""
        table = np.frombuffer(self._table).reshape(-1, 9)
        frames, tracks, identities = (table[:, column].astype(int) for column in (0, 1, 7))
        sums = np.array(self._sums[: tracks.max() + 1]) if self._sums and len(tracks) else None
        return MotRows(frames, tracks, table[:, 2:6], table[:, 6]), identities, table[:, 8], sums


def _gathered(
    tracks: MotRows, times: np.ndarray, labels: Int[np.ndarray, " tracks"], sums: np.ndarray | None
) -> Tracklets:
    rows = tracks._replace(identities=labels[tracks.identities] + 1)
    kept = rows.identities > 0
    return Tracklets(
        rows.take(kept), None if sums is None else unit_length(label_sums(sums, labels)), times[kept]
    )
