"""What the loop asks of a method. A method is a list of stages."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from jaxtyping import Array

from reidjax.data.images import Size
from reidjax.data.pipeline import BatchStream
from reidjax.data.sampling import Seed
from reidjax.errors import UserError
from reidjax.files import PathLike
from reidjax.training.optimiser import Metrics, State

Plan = dict[str, np.ndarray]
"""What the host keeps through a round and hands to the next, such as pseudo-labels."""

Batch = dict[str, dict[str, Array]]


class Model(Protocol):
    """What is trained: a dataclass of which the loop knows these parts alone."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def variables(self) -> dict[str, Any]: ...

    @property
    def size(self) -> Size: ...

    def save(self, folder: PathLike) -> None: ...


class Test(Protocol):
    """A labelled test set."""

    fingerprint: str

    def score(self, model: Any) -> dict[str, Any]:
        """The scores, as `metrics.json` holds them."""

    def summary(self, scores: dict[str, Any]) -> tuple[str, dict[str, float]]:
        """A few words for the log, and the figures for TensorBoard."""


class Round(NamedTuple):
    state: State
    plan: Plan
    signs: dict[str, float]
    """Figures to show and log."""
    samples: np.ndarray | None = None
    """A picture for TensorBoard."""


class Collapse(UserError):
    """Raised by `begin_round` when nothing more can be learnt. The loop keeps the last good model."""


class Stage(Protocol):
    name: str
    """That of its schedule in the config. The progress bar and TensorBoard show it."""
    outcome: str
    """What the table of scores calls the model after this stage."""
    rounds: int
    steps: int
    """In each round."""

    def first_state(self, model: Any) -> State:
        """One replica's state, from the model of the stage before. The loop adds the counter `step`."""

    def begin_round(self, index: int, state: State, plan: Plan) -> Round:
        """The host's work between rounds. Every array of the state keeps its shape."""

    def streams(self, plan: Plan, seed: Seed) -> Mapping[str, BatchStream]:
        """The round's batches, by name."""

    def step(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        """A pure step for one device. All devices get the same key, and must return the same values."""

    def model(self, state: State) -> Model:
        """The model to publish."""
