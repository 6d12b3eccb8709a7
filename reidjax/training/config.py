"""The settings that every method has."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic

from reidjax.nn.precision import Precision
from reidjax.settings import Count, Natural, Positive, Settings, Share, Weight


class Schedule(Settings):
    """How long a stage trains, on what batches, and with which optimiser."""

    BATCH: ClassVar[tuple[str, ...]] = ("images",)
    """The settings whose product is the size of a batch."""

    rounds: Natural
    """The most rounds of this stage. 0 skips it."""
    steps: Count | None = None
    """The most steps (iterations) in a round."""
    passes: Positive | None = None
    """The most epochs in a round, rounded up to ten steps. The sooner of steps and passes ends it."""
    images: Count = 4
    """The batch size from each data set, over all devices."""
    optimiser: Literal["adamw", "muon", "sgd"] = "adamw"
    """The optimiser: `adamw`, `muon` (for kernels, at AdamW's scale), or `sgd` with a momentum of 0.9."""
    rate: Weight
    """The peak learning rate, which then follows a cosine to 0."""
    decay: Weight = 0.05
    """The weight decay."""
    warmup: Share = 0.05
    """The learning rate's warm-up, as a share of the stage's steps."""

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


class Checkpointing(Settings):
    minutes: Weight = 5.0
    """The minutes between checkpoints."""
    keep: Count = 2
    """How many checkpoints are kept, besides the one at the end of each stage."""


class RunSettings(Settings):
    RETUNED: ClassVar[frozenset[str]] = frozenset()
    """The settings to which the named configs gave other values in version 1 of the work folder."""
    UNSTATED: ClassVar[Mapping[str, Any]] = {}
    """What a work folder that lacks a setting ran with, where that is not the default."""
    OVERRULED: ClassVar[Mapping[str, str]] = {}
    """Settings that have no effect unless another is None, each with that other."""

    method: str
    """The training method: one of reidjax's by name, or a class of your own."""
    seed: Annotated[int, pydantic.Field(ge=0, lt=2**31)] = 0
    """The random seed. It gives the same model, to rounding, on any number of devices."""
    precision: Precision = "auto"
    """The dtype of matmuls: `float32`, `bfloat16`, or `auto` for bfloat16 on devices that gain from it."""
    recompute: bool = False
    """Gradient checkpointing: less device memory for about a third more arithmetic."""
    evaluate_every: Natural = 0
    """Rounds between test scores in TensorBoard, or 0 for none. They choose no checkpoint."""
    profile: Natural = 0
    """The round of each stage of which TensorBoard gets a profiler trace, or 0 for none."""
    checkpoint: Checkpointing = Checkpointing()
    """When the run is saved."""


# These change no result, so a run may resume with other values.
INCIDENTAL = {"recompute", "evaluate_every", "profile", "checkpoint"}
