"""The settings of a run that trains a keypoint model."""

from typing import Literal

from reidjax.data.perturb import Perturbation
from reidjax.models.pose import KeypointShape
from reidjax.settings import Positive
from reidjax.training.config import RunSettings, Schedule


class KeypointModelSettings(KeypointShape):
    weights: str | None = None
    """A keypoint model to start from, with its size and widths. A generator of another shape is left out."""


class KeypointSettings(RunSettings):
    model: KeypointModelSettings
    labels: Literal["source", "target", "both"] = "source"
    """Whose joints are learnt from. The target's others only score the result."""
    perturb: Perturbation = Perturbation()
    sigma: Positive = 0.04
    """The spread of a heatmap's bell, as a share of the image's height."""
    source: Schedule
