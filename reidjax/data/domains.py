"""What training sees of a data set."""

import hashlib
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from reidjax.data.images import Pixels, Size, read_all, reordered
from reidjax.data.records import Dataset, Split
from reidjax.errors import UserError


@dataclass(frozen=True)
class Target:
    """Images and their cameras, numbered from 0. There is no field for people, so none can leak."""

    pixels: Pixels
    cameras: Int[np.ndarray, " n"]
    fingerprint: str

    def __len__(self) -> int:
        return len(self.cameras)


@dataclass(frozen=True)
class Source(Target):
    """Images with their people too, numbered from 0."""

    people: Int[np.ndarray, " n"]


def load_target(dataset: Dataset, size: Size) -> Target:
    """File names often start with the person, so the images are put in the order of their contents."""
    split = _training_split(dataset)
    pixels, digests = read_all(split.paths, size, "reading the target")
    cameras = _numbered(split.cameras, len(split))
    order = np.lexsort((cameras, digests))
    return Target(reordered(pixels, order), cameras[order], _fingerprint(digests[order], cameras[order]))


def load_source(dataset: Dataset, size: Size) -> Source:
    split = _training_split(dataset)
    people, cameras = _numbered(split.people, len(split)), _numbered(split.cameras, len(split))
    if people.max() == 0:
        found = "no person labels" if split.people is None else "only one person"
        raise UserError(f"The source {dataset.root} has {found}. Unlabelled crops belong in --target.")
    pixels, digests = read_all(split.paths, size, "reading the source")
    return Source(pixels, cameras, _fingerprint(digests, cameras, people), people)


def _training_split(dataset: Dataset) -> Split:
    if not len(dataset.train):
        raise UserError(f"{dataset.root} has no training images. `reidjax inspect` shows what it holds.")
    return dataset.train


def _numbered(names: np.ndarray | None, count: int) -> Int[np.ndarray, " n"]:
    return np.unique(np.zeros(count) if names is None else names, return_inverse=True)[1].astype(np.int32)


def _fingerprint(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]
