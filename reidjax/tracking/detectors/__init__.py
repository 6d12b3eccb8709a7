"""Person detectors."""

from collections.abc import Sequence
from typing import Protocol

from reidjax.tracking.boxes import Detections, Picture


class Detector(Protocol):
    def __call__(self, pictures: Sequence[Picture]) -> list[Detections]:
        """The people in each frame of a batch."""
