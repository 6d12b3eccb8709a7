"""Person detectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from reidjax.nn.precision import Precision
from reidjax.tracking.boxes import Detections, Picture
from reidjax.tracking.detectors.transformers import TransformersDetector

DEFAULT = "facebook/detr-resnet-50"


class Detector(Protocol):
    def __call__(self, pictures: Sequence[Picture]) -> list[Detections]:
        """The people in each frame of a batch."""


@dataclass
class Detection:
    """How people are found in footage that comes without detections."""

    name: str | None
    """A model on the Hugging Face Hub, a folder or an ONNX file. None is the default detector."""
    folder: Path
    """Where detections are saved."""
    min_score: float
    precision: Precision
    rate: float | None = None
    """The frames a second that the detector sees. None is the default."""

    @cached_property
    def detector(self) -> Detector:
        return TransformersDetector(self.name or DEFAULT, self.min_score)
