"""What training sees of a data set."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from reidjax.data.fingerprints import digest, fingerprint
from reidjax.data.images import Size
from reidjax.data.loading import Readable, read_all
from reidjax.data.records import FRAMES_PER_TRACKLET, Dataset, Split, few_frames, numbered
from reidjax.data.streams import Pixels, rearrange
from reidjax.errors import UserError
from reidjax.replicas import empty_pixels, resident


class TrackletLabels(NamedTuple):
    numbers: Int[np.ndarray, " n"]
    """Each image's, from 0 through all cameras. An image in no tracklet is one of its own."""
    spans: Float[np.ndarray, "tracklets 2"] | None
    """Each tracklet's first and last time, or NaN for an image in none."""


@dataclass(frozen=True)
class Images:
    pixels: Pixels

    def __len__(self) -> int:
        return len(self.pixels)

    @cached_property
    def on_devices(self) -> Pixels:
        """The pixels as steps and embedding take them: sent once for the whole run, where they fit."""
        return resident(self.pixels)


@dataclass(frozen=True)
class Target(Images):
    """Images and their cameras, numbered from 0. There is no field for people, so none can leak."""

    cameras: Int[np.ndarray, " n"]
    fingerprint: str
    tracklets: TrackletLabels | None = None


@dataclass(frozen=True)
class Source(Images):
    """Images with their cameras and people, numbered from 0. It is no kind of `Target`."""

    cameras: Int[np.ndarray, " n"]
    fingerprint: str
    people: Int[np.ndarray, " n"]


@cache
def probe(size: Size) -> Pixels:
    """Two images of noise to try a model on. They are sent to the devices once."""
    pixels = empty_pixels((2, *size, 3))
    pixels[:] = np.random.default_rng(0).integers(256, size=pixels.shape, dtype=np.uint8)
    return resident(pixels)


def load_target(dataset: Dataset, size: Size, by_pixels: bool = False) -> Target:
    """File names often start with the person, so the images are put in the order of their contents."""
    whole = _training_split(dataset)
    kept = _thinned_rows(whole)
    (pixels, digests, rows, _), keys = _read(whole.take(kept), size, "reading the target", by_pixels)
    cameras = numbered(whole.take(kept[rows]).cameras, len(rows))
    order = np.lexsort((cameras, keys))
    identity, tracklets = fingerprint(digests[order], cameras[order]), _tracklets(whole, kept[rows][order])
    if tracklets:
        identity += "-" + fingerprint(*(each for each in tracklets if each is not None))
    return Target(rearrange(pixels, order), cameras[order], identity, tracklets)


def _read(split: Split, size: Size, title: str, by_pixels: bool) -> tuple[Readable, np.ndarray]:
    """With a digest to order each image by. That of the pixels is the same for a file and for its array."""
    of_pixels = np.zeros(len(split), np.uint64)

    def note(row: int, pixels: np.ndarray) -> None:
        of_pixels[row] = digest(pixels.tobytes())

    found = read_all(split.paths, size, title, note if by_pixels else None)
    return found, of_pixels[found.rows] if by_pixels else found.digests


def _tracklets(split: Split, kept: Int[np.ndarray, " n"]) -> TrackletLabels | None:
    """Those of the `kept` rows, numbered in that order, since their names may hold the person too."""
    if split.tracklets is None:
        return None
    owners, spans = np.arange(len(split)), np.full((len(split), 2), np.nan)
    for rows in split.groups(split.tracklets):
        if split.tracklets[rows[0]]:
            owners[rows] = rows[0]
            spans[rows] = np.nan if split.times is None else np.sort(split.times[rows])[[0, -1]]
    _, firsts, which = np.unique(owners[kept], return_index=True, return_inverse=True)
    numbers = np.argsort(np.argsort(firsts))[which].astype(np.int32)
    return TrackletLabels(numbers, None if split.times is None else spans[kept[np.sort(firsts)]])


def load_source(dataset: Dataset, size: Size, by_pixels: bool = False) -> Source:
    split = _training_split(dataset)
    # Before the images are read too, since that can take minutes.
    _numbered_people(split, dataset.root)
    (pixels, digests, rows, _), keys = _read(split, size, "reading the source", by_pixels)
    split = split.take(rows)
    people, cameras = _numbered_people(split, dataset.root), numbered(split.cameras, len(split))
    if by_pixels:
        order = np.lexsort((people, cameras, keys))
        pixels, digests, cameras, people = (
            rearrange(pixels, order),
            digests[order],
            cameras[order],
            people[order],
        )
    return Source(pixels, cameras, fingerprint(digests, cameras, people), people)


def _numbered_people(split: Split, root: str) -> Int[np.ndarray, " n"]:
    people = numbered(split.people, len(split))
    if people.max() == 0:
        found = "no person labels" if split.people is None else "only one person"
        raise UserError(f"The source {root} has {found}. Unlabelled crops belong in --target.")
    return people


def thinned(split: Split) -> Split:
    return split.take(_thinned_rows(split))


def _thinned_rows(split: Split) -> Int[np.ndarray, " kept"]:
    """Keeps a few evenly spread frames of each tracklet.

    Consecutive frames show nearly the same, and would cost time in every round.
    """
    if split.tracklets is None:
        return np.arange(len(split))
    kept = split.tracklets == ""
    for rows in split.groups(split.tracklets):
        kept[few_frames(rows)] = True
    return np.flatnonzero(kept)


def thinning_remarks(split: Split) -> list[str]:
    kept = len(_thinned_rows(split))
    remark = (
        f"adaptation takes {kept:,} of the {len(split):,} training images: "
        f"at most {FRAMES_PER_TRACKLET} frames of each tracklet"
    )
    return [remark] if kept < len(split) else []


def _training_split(dataset: Dataset) -> Split:
    if not len(dataset.train):
        raise UserError(f"{dataset.root} has no training images. `reidjax inspect` shows what it holds.")
    return dataset.train
