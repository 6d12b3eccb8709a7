"""What the rest of reidjax asks of a backbone."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Array, Float, Key

from reidjax.nn.precision import Policy
from reidjax.settings import Settings

Params = dict[str, Any]
Tensors = dict[str, np.ndarray]
Grid = tuple[int, int]
"""The rows and columns of a feature map."""


class Window(NamedTuple):
    """Some rows and columns of the feature map, which are encoded without the rest of the image."""

    rows: slice = slice(None)
    columns: slice = slice(None)


def crop(images: Float[Array, "n h w 3"], window: Window, stride: int) -> Float[Array, "n rows columns 3"]:
    """The pixels under a window."""
    rows, columns = (slice(*(end and end * stride for end in (cells.start, cells.stop))) for cells in window)
    return images[:, rows, columns]


class DropPath(NamedTuple):
    """What a training step leaves out, with one key for each image."""

    keys: Key[Array, " n"]
    rate: float
    """Stochastic depth: the chance that the last block's residuals drop out."""
    patches: float = 0.0
    """Patch dropout: the share of each row of patches that is left out."""


class Domains(NamedTuple):
    """Training mode for batch norm. A batch is a run of images from each domain, normalised apart."""

    sizes: tuple[int, ...]
    """Each domain's images on this device. The running statistics follow the last, and `()` freezes them."""
    sharded: bool = True
    """Whether this is inside a step, where the other devices hold the rest of each domain's batch."""
    momentum: float = 0.9
    """The share of the running statistics that a batch leaves."""


class Features(NamedTuple):
    """A window's output."""

    feature_map: Float[Array, "n rows columns d"]
    class_token: Float[Array, "n d"] | None


class Network(Protocol):
    """A Linen module."""

    def __call__(
        self,
        images: Float[Array, "n h w 3"],
        windows: Sequence[Window],
        drop_path: DropPath | None = None,
        domains: Domains | None = None,
    ) -> list[Features]:
        """Encodes each window of normalised images. The first window gives batch norm its statistics."""


class Tuning(NamedTuple):
    """Where a kind of backbone is trained otherwise than the ViTs that the configs are written for."""

    width: int | None = None
    """That of the ViT whose learning rates suit it. None is its own."""
    muon: bool = True
    """Whether Muon is worth its cost, where a config has it."""


class Backbone(Protocol):
    """A network's shape, as frozen settings that `model.json` stores."""

    NAME: ClassVar[str]
    """What its weights are stored under."""
    OPTIONS: ClassVar[tuple[str, ...]]
    """Its fields that the weights leave open, and that the `model` settings of the same names decide."""
    TUNING: ClassVar[Tuning]

    @property
    def stride(self) -> int:
        """The pixels that a cell of the feature map spans."""

    @property
    def width(self) -> int:
        """The channels of the feature map."""

    def summary(self) -> str:
        """A few words for the log."""

    def network(self, grid: Grid, policy: Policy) -> Network: ...

    def blocks_above(self, params: Params) -> Params:
        """In the structure of `params`, how many blocks lie between each parameter and the output."""

    def with_options(self, values: Mapping[str, Any]) -> Self:
        """With its `OPTIONS` taken from among these."""

    def folded(self, params: Params, statistics: Params, grid: Grid, policy: Policy) -> Params:
        """Parameters that infer the same without the statistics, and faster."""

    def resized(self, params: Params, grid: Grid) -> Params:
        """The parameters for a feature map of another size."""

    def truncated(self, params: Params, depth: int | None) -> tuple[Self, Params]:
        """The first `depth` blocks alone. None keeps all."""

    def to_timm(
        self, params: Params, statistics: Params, size: tuple[int, int], pool: str
    ) -> tuple[Tensors, dict[str, Any]]:
        """The weights under timm's names, and the entries of `config.json` that build the network there."""


class BackboneDefaults(Settings):
    """The parts of a `Backbone` that leave it and its parameters as they are."""

    OPTIONS: ClassVar[tuple[str, ...]] = ()
    TUNING: ClassVar[Tuning] = Tuning()

    def with_options(self, values: Mapping[str, Any]) -> Self:
        return self.model_copy(update={name: values[name] for name in self.OPTIONS})

    def folded(self, params: Params, statistics: Params, grid: Grid, policy: Policy) -> Params:
        return params

    def resized(self, params: Params, grid: Grid) -> Params:
        return params

    def truncated(self, params: Params, depth: int | None) -> tuple[Self, Params]:
        return self, params


class Pretrained(NamedTuple):
    """A backbone with its parameters, and the normalisation that it was trained with."""

    backbone: Backbone
    params: Params
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    statistics: Params
    """Its `batch_stats`. A backbone without batch norm has none."""
