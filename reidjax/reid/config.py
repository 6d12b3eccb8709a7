"""The settings that every ReID method has."""

from typing import Annotated, Literal

import pydantic

from reidjax.backbones.vit import ViTConfig
from reidjax.reid.augmentation import Augmentation
from reidjax.reid.encoder import Branches, Pooling
from reidjax.settings import Count, Natural, Positive, Settings, Share, Weight
from reidjax.training.config import RunSettings, Schedule


class Scratch(ViTConfig):
    patch: Count = 8
    width: Count = 96
    depth: Count = 4
    heads: Count = 3
    hidden: Count = 384


class ModelSettings(Settings):
    weights: str | None
    """A hub name, a folder of timm or Transformers weights, or a reidjax model. None trains from scratch."""
    scratch: Scratch = Scratch()
    """The ViT that is trained when there are no weights."""
    height: Count
    width: Count
    branches: Branches = ("body",)
    pooling: Pooling = "mean"
    head_width: Share = 1.0
    head_weight: Positive = 1.0
    drop_path: Annotated[float, pydantic.Field(ge=0, lt=1)] = 0.0
    depth: Count | None = None
    """How many of the first blocks of pretrained weights are kept. None keeps all."""


class IdentitySchedule(Schedule):
    """Batches hold `images` of each of `people`."""

    BATCH = ("people", "images")

    people: Annotated[int, pydantic.Field(ge=2)] = 16
    optimiser: Literal["adamw", "sgd"] = "adamw"
    full_rate_images: Natural | None = 0
    """A smaller set scales the rate by the square of its share, or its few people crowd out all others.

    None leaves the rate and the rounds of `adapt` to the evidence.
    """
    layer_decay: Share = 1.0
    """Each block of the backbone learns at this share of the rate of the block above it."""


class IdentityLoss(Settings):
    """ViTReID's STC loss (Eq. 13)."""

    margin: Weight | None = None
    """None is the soft margin of Eq. 11. A number is the hinge of Eq. 10."""
    normalise: bool = True
    """Whether Eq. 11 sees unit vectors. Eq. 10 never does."""
    centre: Weight = 5e-4
    centre_rate: Share = 0.5


class ReidSettings(RunSettings):
    # A continued model's shape and learning rates used to be the config's.
    RETUNED = frozenset(
        [f"model.{name}" for name in ("height", "width", "branches", "pooling", "head_width", "head_weight")]
        + [f"{stage}.{name}" for stage in ("source", "target") for name in ("rate", "layer_decay")]
    )

    model: ModelSettings
    augment: Augmentation = Augmentation()
    loss: IdentityLoss = IdentityLoss()
    source: IdentitySchedule
