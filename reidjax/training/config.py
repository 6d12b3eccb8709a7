"""The settings that every method has."""

import math
from typing import Annotated, ClassVar, Literal, Self

import pydantic

from reidjax.data.augment import Augmentation
from reidjax.inference.forward import Precision
from reidjax.models.encoder import Branches, Pooling
from reidjax.models.vit import Backbone
from reidjax.settings import Count, Natural, Positive, Settings, Share, Weight


class Scratch(Backbone):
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


class Schedule(Settings):
    """How long a stage trains, on what batches, and with which optimiser."""

    BATCH: ClassVar[tuple[str, ...]] = ("images",)
    """The settings whose product is the size of a batch."""

    rounds: Natural
    steps: Count | None = None
    """The most steps in a round."""
    passes: Positive | None = None
    """The most passes over the images in a round."""
    images: Count = 4
    optimiser: Literal["adamw", "muon", "sgd"] = "adamw"
    rate: Weight
    decay: Weight = 0.05
    warmup: Share = 0.05

    @pydantic.model_validator(mode="after")
    def _rounds_end(self) -> Self:
        if self.steps is None and self.passes is None:
            raise ValueError("set its steps, its passes or both")
        return self

    @property
    def batch(self) -> int:
        return math.prod(getattr(self, name) for name in self.BATCH)

    def round_steps(self, images: int) -> int:
        if self.passes is None:
            assert self.steps is not None
            return self.steps
        # A round number lets several steps share one call to the device.
        by_passes = 10 * math.ceil(self.passes * images / self.batch / 10)
        return min(by_passes, self.steps or by_passes)


class IdentitySchedule(Schedule):
    """Batches hold `images` of each of `people`."""

    BATCH = ("people", "images")

    people: Annotated[int, pydantic.Field(ge=2)] = 16
    optimiser: Literal["adamw", "sgd"] = "adamw"
    full_rate_images: Natural = 0
    """A smaller set scales the rate by the square of its share, or its few people crowd out all others."""
    layer_decay: Share = 1.0
    """Each block of the ViT learns at this share of the rate of the block above it."""


class IdentityLoss(Settings):
    """ViTReID's STC loss (Eq. 13)."""

    margin: Weight | None = None
    """None is the soft margin of Eq. 11. A number is the hinge of Eq. 10."""
    normalise: bool = True
    """Whether Eq. 11 sees unit vectors. Eq. 10 never does."""
    centre: Weight = 5e-4
    centre_rate: Share = 0.5


class Checkpointing(Settings):
    minutes: Weight = 5.0
    keep: Count = 2
    """How many are kept, besides the one at the end of each stage."""


class RunSettings(Settings):
    method: str
    seed: Annotated[int, pydantic.Field(ge=0, lt=2**31)] = 0
    precision: Precision = "auto"
    recompute: bool = False
    """Gradient checkpointing: less device memory for about a third more arithmetic."""
    evaluate_every: Natural = 0
    """Rounds between test scores in TensorBoard. They are only logged, and choose nothing."""
    checkpoint: Checkpointing = Checkpointing()


class ReidSettings(RunSettings):
    model: ModelSettings
    augment: Augmentation = Augmentation()
    loss: IdentityLoss = IdentityLoss()
    source: IdentitySchedule


# These change no result, so a run may resume with other values.
INCIDENTAL = {"recompute", "evaluate_every", "checkpoint"}
