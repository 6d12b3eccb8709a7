"""What a run, `evaluate` and `export` ask of a product."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from etils import epath

from reidjax.data.argument import DataArgument
from reidjax.export.graph import Graph
from reidjax.files import PathLike
from reidjax.nn.precision import Precision
from reidjax.report.blocks import Section, Table
from reidjax.training.config import RunSettings
from reidjax.training.stage import Model, Stage

Scores = dict[str, Any]
"""One model's scores, as `metrics.json` holds them."""


class Method(Protocol):
    """A module in a task's `methods`, or a user's class."""

    Config: type[RunSettings]
    NEEDS: Mapping[str, str]
    """Which of `source` and `target` it cannot do without, and what each must be."""

    def stages(self, config: Any, model: Any, source: Any, target: Any) -> list[Stage]: ...


class TrainingSet(Protocol):
    @property
    def fingerprint(self) -> str: ...

    def __len__(self) -> int: ...


class Evaluation(Protocol):
    """A labelled test set, decoded and ready to score any number of models."""

    name: str
    fingerprint: str
    images_fingerprint: str
    """Of the images alone, in any order, so that correcting their labels leaves it as it is."""
    labels_fingerprint: str
    """Of all that decides a model's scores."""
    variant: str
    """What its row is called in a table of one model."""

    @property
    def score_names(self) -> Mapping[str, str]:
        """The titles of the figures that `summary` gives."""

    def score(self, model: Any) -> Scores: ...

    def summary(self, scores: Scores) -> tuple[str, dict[str, float]]:
        """A few words for the log, and the figures for TensorBoard."""

    def table(self, scores: Mapping[str, Scores]) -> Table:
        """A row for each named model."""

    def details(self, scores: Scores) -> Sequence[Table | str]:
        """What more there is to print of one model."""

    def sections(self, scores: Mapping[str, Scores], training: Sequence[Section]) -> list[Section]:
        """A report of these models, with what there is to show of the last, and `training` in its place."""


class Experiment(NamedTuple):
    """All that a run needs, read and checked."""

    stages: list[Stage]
    model: Model
    data: Mapping[str, TrainingSet | None]
    evaluation: Evaluation | None
    network: str
    """A few words for the log."""
    continued: bool = False
    """Whether the first model is a trained one."""
    origin: str | None = None
    """What identifies the weights that it was given: a digest, or the hub's `NAME@COMMIT`."""


class Inherited(NamedTuple):
    """What a run takes from its starting weights, where the user has not said otherwise."""

    model: Mapping[str, Any]
    """Settings of the group `model`."""
    width: int | None
    """That of the ViT whose learning rates suit them. None leaves the config's."""
    muon: bool
    """Whether a config's Muon is kept, or gives way to AdamW."""


@dataclass(frozen=True)
class Task:
    methods: str
    """The package whose modules are its methods."""
    experiment: Callable[[Method, Any, DataArgument, DataArgument, PathLike | None], Experiment]
    """Reads a config's source and target, and builds the first model, or reads the copy that a run kept."""
    load: Callable[[PathLike, Precision], Any]
    evaluation: Callable[..., Evaluation]
    """From a model, a `DataArgument`, and the options that the user gave by name."""
    graph: Callable[[Any], Graph]
    exporters: Mapping[str, Callable[[Any, epath.Path], str]] = field(default_factory=dict)
    """Formats of its own, besides those that hold its graph."""
    inherited: Callable[[PathLike], Inherited] | None = None
    """From `model.weights`."""
    settings: type[RunSettings] = RunSettings
    """The base of its methods' `Config`."""
