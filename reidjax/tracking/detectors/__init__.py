"""Person detectors."""

from reidjax.tracking.detectors.detection import Detection
from reidjax.tracking.detectors.protocol import Detector

__all__ = ["Detection", "Detector"]
