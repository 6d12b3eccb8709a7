"""Data sets as plain records."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

SPLITS = ("train", "query", "gallery")


@dataclass(frozen=True)
class Split:
    """Image files, with the names of their people and cameras where those are known."""

    paths: Sequence[str] = ()
    people: np.ndarray | None = None
    cameras: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, rows: np.ndarray) -> "Split":
        people, cameras = (None if names is None else names[rows] for names in (self.people, self.cameras))
        return Split([self.paths[row] for row in rows], people, cameras)

    def counts(self) -> dict[str, int]:
        people, cameras = (
            0 if names is None else len(np.unique(names)) for names in (self.people, self.cameras)
        )
        return {"images": len(self), "people": people, "cameras": cameras}


@dataclass(frozen=True)
class Dataset:
    """What was understood of a folder. A split that it lacks is empty."""

    root: str
    layout: str
    train: Split = Split()
    query: Split = Split()
    gallery: Split = Split()
    passed_over: dict[str, int] = field(default_factory=dict)
    """How many files were left out, by reason."""
