"""Data sets as plain records."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Int

from reidjax.data.packed import PackedImage
from reidjax.data.sources import RecordImage

ImageFile = str | PackedImage | RecordImage
"""A path, or an image of a prepared set or of a source of records. `str` gives the name of each."""

UNKNOWN_CAMERA = ""
"""In a gallery, whose other images may have one."""

# About what Market-1501 has of a person in a camera, which the clustering's defaults suit.
FRAMES_PER_TRACKLET = 4

SPLITS = ("train", "query", "gallery")
SPLIT_NAMES = {"train": "train", "query": "query", "gallery": "gallery", "test": "gallery"}
"""What users call the splits, in a manifest or as folders."""


@dataclass(frozen=True)
class Split:
    """Image files, with the names of their people, cameras and tracklets where those are known."""

    paths: Sequence[ImageFile] = ()
    people: np.ndarray | None = None
    cameras: np.ndarray | None = None
    tracklets: np.ndarray | None = None
    """A name is unique within its camera, and empty for an image in no tracklet. Rows are in time order."""
    times: np.ndarray | None = None
    """Numbers on a clock of each camera's own, which tell whether two tracklets overlap."""

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, rows: np.ndarray) -> "Split":
        columns = self.people, self.cameras, self.tracklets, self.times
        return Split(
            [self.paths[row] for row in rows], *(None if names is None else names[rows] for names in columns)
        )

    def counts(self) -> dict[str, int]:
        people, cameras = (
            0 if names is None else len(np.unique(names)) for names in (self.people, self.cameras)
        )
        return {"images": len(self), "people": people, "cameras": cameras}

    def groups(self, names: np.ndarray) -> list[Int[np.ndarray, " rows"]]:
        """The rows of each of `names` in each camera, in their order."""
        cameras = numbered(self.cameras, len(self))
        keys = numbered(names, len(self)).astype(np.int64) * (cameras.max() + 1) + cameras
        return members(keys)


@dataclass(frozen=True)
class Dataset:
    """What was understood of a folder, a manifest or a source of records. A split that it lacks is empty."""

    root: str
    layout: str
    train: Split = Split()
    query: Split = Split()
    gallery: Split = Split()
    skipped: dict[str, int] = field(default_factory=dict)
    """How many files were left out, by reason."""
    notes: tuple[str, ...] = ()
    """What was decided for the user."""

    def remarks(self) -> list[str]:
        return [*self.notes, *skipped_lines(self.skipped)]


class Unsplit(Dataset):
    """A set whose user named no splits. It is all in `train` until its test people are drawn."""


def joined(splits: Sequence[Split]) -> Split:
    """One after another. A column that any of them lacks is left out."""
    filled = [split for split in splits if len(split)]
    if not filled:
        return Split()
    columns = (
        [getattr(split, name) for split in filled] for name in ("people", "cameras", "tracklets", "times")
    )
    return Split(
        [path for split in filled for path in split.paths],
        *(None if any(part is None for part in parts) else np.concatenate(parts) for parts in columns),
    )


def skipped_lines(skipped: dict[str, int]) -> list[str]:
    return [f"skipped {count:,} file{'s' * (count > 1)}: {why}" for why, count in skipped.items()]


def members(labels: Int[np.ndarray, " n"]) -> list[Int[np.ndarray, " m"]]:
    """The rows of each label that occurs, in order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(labels) else []


def few_frames(rows: Int[np.ndarray, " n"]) -> Int[np.ndarray, " few"]:
    """The middles of equal stretches, since a track's first and last boxes often hold half a person."""
    middles = (np.arange(FRAMES_PER_TRACKLET) + 0.5) / FRAMES_PER_TRACKLET
    return rows[(middles * len(rows)).astype(int)]


def numbered(names: np.ndarray | None, count: int) -> Int[np.ndarray, " count"]:
    """Numbers the names from 0. Shorter ones come first, so that numbers sort alike when stored as text."""
    if names is None:
        return np.zeros(count, np.int32)
    distinct, which = np.unique(names.astype(str), return_inverse=True)
    return np.argsort(np.argsort(np.strings.str_len(distinct), kind="stable")).astype(np.int32)[which]
