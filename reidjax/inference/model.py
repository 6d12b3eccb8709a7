"""A trained ReID model, ready to embed images."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from reidjax import parallel
from reidjax.data.images import ImageLike, Pixels, Size, Stream, listed, subset
from reidjax.files import PathLike
from reidjax.inference.folder import ReidCard, read_model, write_model
from reidjax.inference.forward import Precision, arithmetic, forward
from reidjax.models.encoder import Encoder


@dataclass(frozen=True, eq=False)
class Model:
    encoder: Encoder
    variables: dict[str, Any] = field(repr=False)
    """Linen's `params` and `batch_stats`."""

    @property
    def size(self) -> Size:
        """The height and width that images are resized to."""
        return self.encoder.size

    def embed(self, images: ImageLike | Iterable[ImageLike]) -> Float[np.ndarray, "n d"]:
        """Unit-length float32 features, one row for each path, PIL image or uint8 RGB array.

        Images may differ in size. The dot product of two rows is the images' similarity.
        """
        pixels = Stream(listed(images), self.size)
        if not pixels:
            return np.empty((0, np.prod(self.encoder.feature_shape)), np.float32)
        return self._map("__call__", self._held, pixels)

    def embed_together(self, pixels: Pixels, before_neck: bool = False) -> np.ndarray:
        """Embeds decoded images, shared out among a run's hosts, which must all call this."""
        method = "features" if before_neck else "__call__"
        # Training needs the devices' memory back afterwards.
        held = parallel.Held(self.variables)
        return parallel.across_hosts(
            lambda share: self._map(method, held, subset(pixels, share)), len(pixels)
        )

    def calibrated(self, features: Float[np.ndarray, "n branches d"]) -> "Model":
        """This model with its necks set to the statistics of `features`, taken before the necks."""
        statistics = {"mean": features.mean(0, np.float64), "var": features.var(0, np.float64)}
        necks = {"neck_norm": jax.tree.map(np.float32, statistics)}
        return replace(self, variables={**self.variables, "batch_stats": necks})

    def necked(self, features: Float[np.ndarray, "n branches d"]) -> Float[np.ndarray, "n branches d"]:
        return np.asarray(self.encoder.apply(self.variables, features, train=False, method="neck"))

    def save(self, folder: PathLike) -> None:
        card = ReidCard(architecture=self.encoder.architecture, preprocessing=self.encoder.preprocessing)
        write_model(folder, card, self.variables)

    @cached_property
    def _held(self) -> parallel.Held:
        return parallel.Held(self.variables)

    def _map(self, method: str, held: parallel.Held, pixels: Pixels) -> np.ndarray:
        # On a CPU, a block's activations should stay in the cache.
        cpu_block = max(1, 1024 // int(np.prod(self.encoder.grid)))
        return np.concatenate(list(forward(self.encoder, method, held, pixels, cpu_block, "embedding")))


def load(path: PathLike, precision: Precision = "auto") -> Model:
    """As `reidjax.load`, for a ReID model alone."""
    card, variables = read_model(path, ReidCard)
    return Model(Encoder(card.architecture, card.preprocessing, arithmetic(precision)), variables)
