"""The settings that every method has."""

import math
from typing import Annotated, ClassVar, Literal, Self

import pydantic

from reidjax.nn.precision import Precision
from reidjax.settings import Count, Natural, Positive, Settings, Share, Weight


class Schedule(Settings):
    """How long a stage trains, on what batches, and with which optimiser."""

    BATCH: ClassVar[tuple[str, ...]] = ("images",)
    """The settings whose product is the size of a batch."""

    rounds: Natural
    steps: Count | None = None
    """The most steps in a round."""
    passes: Positive | None = None
    """The most epochs in a round."""
    images: Count = 4
    optimiser: Literal["adamw", "muon", "sgd"] = "adamw"
    rate: Weight
    """The peak learning rate."""
    decay: Weight = 0.05
    """Weight decay."""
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


class Checkpointing(Settings):
    minutes: Weight = 5.0
    keep: Count = 2
    """How many are kept, besides the one at the end of each stage."""


class RunSettings(Settings):
    RETUNED: ClassVar[frozenset[str]] = frozenset()
    """The settings to which the named configs gave other values in version 1 of the work folder."""

    method: str
    seed: Annotated[int, pydantic.Field(ge=0, lt=2**31)] = 0
    precision: Precision = "auto"
    recompute: bool = False
    """Gradient checkpointing: less device memory for about a third more arithmetic."""
    evaluate_every: Natural = 0
    """Rounds between test scores in TensorBoard. They are only logged, and choose nothing."""
    profile: Natural = 0
    """The round of each stage of which TensorBoard gets a profiler trace, or 0 for none."""
    checkpoint: Checkpointing = Checkpointing()


# These change no result, so a run may resume with other values.
INCIDENTAL = {"recompute", "evaluate_every", "profile", "checkpoint"}
