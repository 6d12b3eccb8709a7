"""What tracking asks of footage, be it a video file or a folder."""

from collections.abc import Container, Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Protocol

from reidjax.tracking.boxes import Picture

USUAL_FRAME_RATE = 25.0


class Frame(NamedTuple):
    number: int
    """Counted from 1, as in MOTChallenge."""
    time: float
    """Seconds since the first frame."""
    picture: Picture | None
    pixel_aspect: Fraction = Fraction(1)
    """A pixel's width over its height. Boxes count the picture's own pixels, whatever their shape."""


class BrokenOff(Exception):
    """The footage ends before it should. The message is the cause."""


class Footage(Protocol):
    frame_rate: float
    length: int
    """The number that the last frame should have, or 0."""
    has_pictures: bool
    damaged: dict[int, str]
    """The cause for each frame that `frames` has skipped so far."""

    def files(self) -> list[Path]:
        """Those that hold its pictures, and can be read."""

    def frames(self, only: Container[int] | None = None) -> Iterator[Frame]:
        """The frames from the first, on each call. Raises `BrokenOff` after the last good one.

        `only` holds the numbers of those that are wanted, which saves work on the others.
        """
