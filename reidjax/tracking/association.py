"""The online tracker's core: which box continues which track. Arrays in, arrays out."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from reidjax.tracking import motion
from reidjax.tracking.appearance import Appearance, Features
from reidjax.tracking.boxes import Detections, crowding

MIN_SCORE, STRONG = 0.5, 0.9
# A match is worth its log odds by motion and appearance, plus a gate, less a cost for a doubtful track.
GATE, WEAK_GATE = 13.0, 10.0
TENTATIVE_COST, LOST_COST = 3.0, 1.5
# The evidence that earns a track its identity: one box that scores 0.995, or four that score 0.8.
CONFIRMED = 5.0
# How long an unseen track is kept: before it is confirmed, by motion alone, and with appearance.
TENTATIVE_SECONDS, LOST_SECONDS, RECOVERY_SECONDS = 0.2, 1.5, 5.0


class Assignment(NamedTuple):
    """For each box of a frame."""

    tracks: Int[np.ndarray, " n"]
    """Counted from 0, or -1 for a box that no track takes."""
    identities: Int[np.ndarray, " n"]
    """Counted from 1, or -1 until the track is confirmed."""


def evidence(scores: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """The log odds of a person. A weak box adds little, and never counts against its track."""
    bounded = scores.clip(0.6, 0.999)
    return np.log(bounded / (1 - bounded))


class Association:
    """The tracks of one camera."""

    def __init__(self, min_score: float = MIN_SCORE) -> None:
        self.appearance: Appearance | None = None
        self.view = motion.View()
        self._min_score = min_score
        self._started = self._confirmed = 0
        self._states = np.empty((5, 0, 4))
        self._tracks = np.empty(0, [("key", int), ("identity", int), ("seen", float), ("evidence", float)])
        self._time = -np.inf

    def step(self, time: float, found: Detections, features: Features | None) -> Assignment:
        """Takes a frame's usable boxes, with their features: in every frame, or in none."""
        if features is not None and self.appearance is None:
            self.appearance = Appearance(features.shape[1])
        before, self._time = self._time, time
        self._forget(before)
        keys, identities = np.full((2, len(found.boxes)), -1)
        if not len(found.boxes):
            return Assignment(keys, identities)
        self.view = self.view.including(found.boxes)
        measured, strong = motion.measure(*found), found.scores >= max(STRONG, self._min_score)
        elapsed, lost = time - self._tracks["seen"], self._tracks["seen"] < before
        states = motion.predicted(self._states, elapsed)
        odds = motion.log_likelihood(states[:, :, None], measured)
        odds -= (TENTATIVE_COST * (self._tracks["identity"] < 0) + LOST_COST * lost)[:, None]
        # Whoever comes in where another went out is someone else.
        odds[lost & self.view.outside(states)] = -np.inf
        if self.appearance and features is not None:
            by_appearance = self.appearance.log_odds(self.appearance.means, features)
            # A half-hidden person looks like nobody, so a weak box's appearance never counts against a match.
            odds += np.where(strong, by_appearance, np.maximum(by_appearance, 0))

        rows, columns = _matched(odds, strong)
        fresh = _newcomers(found, columns, strong, self._min_score)
        self._states[:, rows] = motion.corrected(states[:, rows], measured[:, columns])
        if self.appearance and features is not None:
            moving = motion.moving(self._states[:, rows])
            self.appearance.update(rows, features[columns], strong[columns], moving, elapsed[rows])
            self.appearance.start(features[fresh])
        if len(fresh):
            rows, columns = np.append(rows, self._start(measured[:, fresh])), np.append(columns, fresh)

        tracks = self._tracks
        tracks["seen"][rows] = time
        tracks["evidence"][rows] += evidence(found.scores[columns])
        for row in np.flatnonzero((tracks["identity"] < 0) & (tracks["evidence"] >= CONFIRMED)):
            tracks["identity"][row] = self._confirmed = self._confirmed + 1
        keys[columns], identities[columns] = tracks["key"][rows], tracks["identity"][rows]
        return Assignment(keys, identities)

    def _forget(self, before: float) -> None:
        patience = RECOVERY_SECONDS if self.appearance else LOST_SECONDS
        # Judged at the last frame, so that slow footage gives every track one chance; but not after a pause.
        now = max(before, self._time - RECOVERY_SECONDS)
        kept = now - self._tracks["seen"] <= np.where(
            self._tracks["identity"] < 0, TENTATIVE_SECONDS, patience
        )
        if not kept.all():
            self._tracks, self._states = self._tracks[kept], self._states[:, kept]
            if self.appearance:
                self.appearance.keep(kept)

    def _start(self, measured: motion.Measured) -> Int[np.ndarray, " n"]:
        """Adds tracks, and returns their rows."""
        places = np.arange(measured.shape[1])
        fresh = np.zeros(len(places), self._tracks.dtype)
        fresh["key"], fresh["identity"] = self._started + places, -1
        self._started += len(places)
        self._tracks = np.concatenate([self._tracks, fresh])
        self._states = np.concatenate([self._states, motion.started(measured)], axis=1)
        return len(self._tracks) - len(places) + places


def _matched(odds: Float[np.ndarray, "tracks boxes"], strong: np.ndarray) -> Int[np.ndarray, "2 pairs"]:
    """Strong boxes choose first. Weak ones, often of half-hidden people, get the tracks that are left."""
    pairs = _assigned(np.where(strong, odds + GATE, 0))
    if strong.all():
        return pairs
    gains = np.where(strong, 0, odds + WEAK_GATE)
    gains[pairs[0]] = 0
    return np.concatenate([pairs, _assigned(gains)], axis=1)


def _assigned(gains: Float[np.ndarray, "n m"]) -> Int[np.ndarray, "2 pairs"]:
    """The pairs with the largest total gain, among those that gain at all."""
    rows, columns = linear_sum_assignment(np.maximum(gains, 0), maximize=True)
    return np.array([rows, columns])[:, gains[rows, columns] > 0]


def _newcomers(found: Detections, taken: np.ndarray, strong: np.ndarray, min_score: float) -> np.ndarray:
    """The boxes that start tracks. A weak box that overlaps another is mostly a second box on one person."""
    free = found.scores >= min_score
    free[taken] = False
    if (free & ~strong).any():
        free &= strong | (crowding(found.boxes) < 0.05)
    return np.flatnonzero(free)
