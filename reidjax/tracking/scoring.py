"""HOTA, IDF1 and MOTA by TrackEval, under MOTChallenge's rules."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from reidjax.extras import require
from reidjax.tracking.boxes import overlaps
from reidjax.tracking.footage.classes import DISTRACTORS
from reidjax.tracking.footage.mot import MotRows
from reidjax.tracking.truth import Truth, counted


def score(cameras: Sequence[tuple[Truth, MotRows]], shared_identities: bool = False) -> dict[str, float]:
    """Percentages over all the cameras, each given by its ground truth and its tracks.

    With `shared_identities`, a number names one person in all the cameras, as in their ground truth.
    """
    groups = [cameras] if shared_identities else [[camera] for camera in cameras]
    sequences = [_sequence([frame for camera in group for frame in _frames(*camera)]) for group in groups]
    metrics, quiet = require("trackeval").metrics, {"PRINT_CONFIG": False}
    results: dict[str, Any] = {}
    for metric in (metrics.HOTA(), metrics.Identity(quiet), metrics.CLEAR(quiet)):
        results |= metric.combine_sequences(dict(enumerate(map(metric.eval_sequence, sequences))))
    return {name.lower(): 100 * float(np.mean(results[name])) for name in ("HOTA", "IDF1", "MOTA")}


def _frames(truth: Truth, tracks: MotRows) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each frame's true and found identities that count, and their boxes' overlaps."""
    rows, classes = truth
    for frame in np.union1d(rows.frames, tracks.frames):
        true, kinds, found = rows.take(rows.at(frame)), classes[rows.at(frame)], tracks.take(tracks.at(frame))
        similarity = overlaps(true.boxes, found.boxes)
        pairs = linear_sum_assignment(similarity * (similarity >= 0.5), maximize=True)
        excused = pairs[1][(similarity[pairs] >= 0.5) & np.isin(kinds[pairs[0]], DISTRACTORS)]
        people = counted((true, kinds))
        kept = np.delete(np.arange(len(found.frames)), excused)
        yield true.identities[people], found.identities[kept], similarity[people][:, kept]


def _sequence(frames: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> dict[str, Any]:
    data: dict[str, Any] = {"num_timesteps": len(frames), "similarity_scores": [each[2] for each in frames]}
    for column, side in enumerate(("gt", "tracker")):
        everyone = np.concatenate([np.empty(0, int), *(frame[column] for frame in frames)])
        names = np.unique(everyone)
        data[f"{side}_ids"] = [names.searchsorted(frame[column]) for frame in frames]
        data[f"num_{side}_ids"], data[f"num_{side}_dets"] = len(names), len(everyone)
    return data
