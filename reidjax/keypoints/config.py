"""The settings of a run that trains a keypoint model."""

from typing import Literal

from reidjax.keypoints.networks.pose import KeypointShape
from reidjax.keypoints.perturbation import Perturbation
from reidjax.settings import Location, Positive
from reidjax.training.config import RunSettings, Schedule


class KeypointModelSettings(KeypointShape):
    weights: Location | None = None
    """A keypoint model to start from, with its size and widths. A generator of another shape is left out."""


class KeypointSettings(RunSettings):
    model: KeypointModelSettings
    """The networks and their input."""
    labels: Literal["source", "target", "both"] = "source"
    """Whose joints are trained on: `source`, `target` or `both`. Other labels only score the result."""
    perturb: Perturbation = Perturbation()
    """Data augmentation, which is also the consistency loss's perturbation."""
    sigma: Positive = 0.04
    """The spread of a heatmap's Gaussian, as a share of the image's height."""
    source: Schedule
    """The stage that trains the detector alone."""
