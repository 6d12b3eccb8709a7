"""What tracking asks of footage, be it a video file or a folder."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from reidjax.tracking.boxes import Picture


class Frame(NamedTuple):
    number: int
    """Counted from 1, as in MOTChallenge."""
    time: float
    """Seconds since the first frame."""
    picture: Picture | None


class BrokenOff(Exception):
    """The footage ends before it should. The message is the cause."""


class Footage(Protocol):
    frame_rate: float
    length: int
    """The number of frames to expect, or 0."""
    has_pictures: bool

    def frames(self) -> Iterator[Frame]:
        """Every frame from the first, on each call. Raises `BrokenOff` after the last good one."""
