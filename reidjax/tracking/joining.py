"""Hindsight: tracks joined by what came before and after a gap, smoothed, and their gaps filled."""

from itertools import pairwise

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.ndimage import gaussian_filter1d
from scipy.sparse.csgraph import connected_components, min_weight_full_bipartite_matching

from reidjax.data.records import members
from reidjax.tracking import motion
from reidjax.tracking.association import Association
from reidjax.tracking.footage.mot import MotRows

GATE = 11.0
# The longest gap that is bridged: by motion alone, and with appearance.
BLIND_GAP_SECONDS, GAP_SECONDS = 1.0, 5.0
HISTORY = 20
SMOOTHING_SECONDS = 0.3


def join(
    tracks: MotRows,
    times: Float[np.ndarray, " n"],
    sums: Float[np.ndarray, "tracks d"] | None,
    seen: Association,
) -> Int[np.ndarray, " tracks"]:
    """Each track's tracklet. Tracks are numbered from 0 as they start, and `sums` adds up their features.

    Unlike the online tracker, this knows where the later track is heading, and all of its features.
    """
    groups = members(tracks.identities)
    lasts, firsts = (np.array([group[end] for group in groups]) for end in (-1, 0))
    ends, starts = (motion.measure(tracks.boxes[rows], tracks.scores[rows]) for rows in (lasts, firsts))
    forwards = _final_states(tracks, times, groups)
    backwards = _final_states(tracks, -times, [group[::-1] for group in groups])
    means = None if sums is None else sums / np.bincount(tracks.identities).astype(np.float32)[:, None]
    limits = times[lasts, None] + [0, GAP_SECONDS if seen.appearance else BLIND_GAP_SECONDS]
    edges = []
    for track, reach in enumerate(times[firsts].searchsorted(limits, "right")):
        later = np.arange(*reach)
        gaps = times[firsts[later]] - times[lasts[track]]
        ahead = motion.predicted(forwards[:, track, None].repeat(len(later), axis=1), gaps)
        behind = motion.predicted(backwards[:, later], gaps)
        fits = motion.log_likelihood(ahead, starts[:, later]) + motion.log_likelihood(behind, ends[:, track])
        gains = GATE + fits / 2
        if seen.appearance and means is not None:
            gains += seen.appearance.log_odds(means[track, None], means[later])[0]
        good = (gains > 0) & ~seen.view.outside(ahead) & ~seen.view.outside(behind)
        edges.append((np.full(good.sum(), track), later[good], gains[good]))
    return _chained(len(groups), *map(np.concatenate, zip(*edges, strict=True)))


def _final_states(tracks: MotRows, times: np.ndarray, groups: list[np.ndarray]) -> motion.States:
    """The filter's state after each group's last boxes."""
    recent = np.array([group[np.arange(len(group) - HISTORY, len(group)).clip(0)] for group in groups]).T
    states = motion.started(motion.measure(tracks.boxes[recent[0]], tracks.scores[recent[0]]))
    for before, rows in pairwise(recent):
        expected = motion.predicted(states, times[rows] - times[before])
        moved = motion.corrected(expected, motion.measure(tracks.boxes[rows], tracks.scores[rows]))
        states = np.where((rows != before)[:, None], moved, states)
    return states


def _chained(
    count: int, earlier: np.ndarray, later: np.ndarray, gains: np.ndarray
) -> Int[np.ndarray, " count"]:
    """Gives each track at most one successor, for the largest total gain, and labels the chains."""
    # A spare column for each row stands for having no successor.
    each = np.arange(count)
    entries = np.append(1 + gains, np.ones(count)), (np.append(earlier, each), np.append(later, count + each))
    rows, columns = min_weight_full_bipartite_matching(sparse.csr_array(entries), maximize=True)
    links = sparse.csr_array((np.ones(count), (rows, columns)), shape=(2 * count, 2 * count))
    return connected_components(links[:count, :count], directed=False)[1]


def filled(rows: MotRows, frame_rate: float) -> MotRows:
    """Every identity in every frame from its first to its last, on a smoothed path. Boxes in gaps score 0."""
    parts = [rows.take(slice(0))]
    for group in members(rows.identities):
        known = rows.take(group)
        frames = np.arange(known.frames[0], known.frames[-1] + 1)
        corners = [np.interp(frames, known.frames, each) for each in known.boxes.T]
        scores = np.zeros(len(frames))
        scores[known.frames - frames[0]] = known.scores
        # Mirroring through the end points keeps the speed there.
        margin = min(len(frames) - 1, round(4 * SMOOTHING_SECONDS * frame_rate))
        padded = np.pad(np.column_stack(corners), ((margin, margin), (0, 0)), "reflect", reflect_type="odd")
        boxes = gaussian_filter1d(padded, SMOOTHING_SECONDS * frame_rate, axis=0, radius=margin)[margin:][
            : len(frames)
        ]
        parts.append(MotRows(frames, np.full(len(frames), known.identities[0]), boxes, scores))
    whole = MotRows(*map(np.concatenate, zip(*parts, strict=True)))
    return whole.take(np.argsort(whole.frames, kind="stable"))
