"""A trained ReID model, ready to embed images."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import jax
import numpy as np
from jaxtyping import Array, Float
from PIL import Image

from reidjax import parallel, progress
from reidjax.data.images import ImageLike, Pixels, Stream, subset
from reidjax.errors import UserError
from reidjax.files import PathLike
from reidjax.inference.folder import read_model, write_model
from reidjax.models.encoder import Encoder
from reidjax.models.layers import Arithmetic

Precision = Literal["auto", "bfloat16", "float32"]


def arithmetic(precision: Precision, recompute: bool = False) -> Arithmetic:
    """How to compute on this machine's devices."""
    if precision not in get_args(Precision):
        raise UserError(f"`precision` must be one of {', '.join(get_args(Precision))}, not {precision!r}.")
    return Arithmetic(parallel.product_dtype(precision), parallel.platform(), recompute)


def _apply(variables: dict[str, Any], images: Array, encoder: Encoder, method: str) -> Array:
    return encoder.apply(variables, images, method=method)  # type: ignore[return-value]


@dataclass(frozen=True, eq=False)
class Model:
    encoder: Encoder
    variables: dict[str, Any] = field(repr=False)
    """Linen's `params` and `batch_stats`."""

    def embed(self, images: ImageLike | Iterable[ImageLike]) -> Float[np.ndarray, "n d"]:
        """Unit-length float32 features, one row for each path, PIL image or uint8 RGB array.

        Images may differ in size. The dot product of two rows is the images' similarity.
        """
        single = isinstance(images, str | os.PathLike | Image.Image) or getattr(images, "ndim", 0) in (2, 3)
        listed: list[Any] = [images] if single else list(images)  # type: ignore[arg-type]
        if not listed:
            return np.empty((0, np.prod(self.encoder.feature_shape)), np.float32)
        return self._map("__call__", Stream(listed, self.encoder.size))

    def embed_together(self, pixels: Pixels, before_neck: bool = False) -> np.ndarray:
        """Embeds decoded images, shared out among a run's hosts, which must all call this."""
        method = "features" if before_neck else "__call__"
        return parallel.across_hosts(lambda share: self._map(method, subset(pixels, share)), len(pixels))

    def calibrated(self, features: Float[np.ndarray, "n branches d"]) -> "Model":
        """This model with its necks set to the statistics of `features`, taken before the necks."""
        statistics = {"mean": features.mean(0, np.float64), "var": features.var(0, np.float64)}
        necks = {"neck_norm": jax.tree.map(np.float32, statistics)}
        return replace(self, variables={**self.variables, "batch_stats": necks})

    def necked(self, features: Float[np.ndarray, "n branches d"]) -> Float[np.ndarray, "n branches d"]:
        return np.asarray(self.encoder.apply(self.variables, features, train=False, method="neck"))

    def save(self, folder: PathLike) -> None:
        write_model(folder, self.encoder.architecture, self.encoder.preprocessing, self.variables)

    def _map(self, method: str, pixels: Pixels) -> np.ndarray:
        on_cpu = self.encoder.arithmetic.platform == "cpu"
        # On a CPU, a block's activations should stay in the cache.
        block = max(1, 1024 // int(np.prod(self.encoder.grid))) if on_cpu else 256
        runs = parallel.map_rows(
            _apply,
            self.variables,
            pixels,
            self.encoder,
            method,
            block=block,
            blocks_per_call=8 if on_cpu else 1,
        )
        parts = []
        with progress.bar("embedding", len(pixels)) as bar:
            for run in runs:
                parts.append(run)
                bar.update(len(run))
        return np.concatenate(parts)


def load(path: PathLike, precision: Precision = "auto") -> Model:
    """Opens a `model/` folder, or the one in a work folder or a checkpoint.

    `precision` is the type of the matrix products. `auto` is bfloat16 on devices that gain from it.
    """
    card, variables = read_model(path)
    return Model(Encoder(card.architecture, card.preprocessing, arithmetic(precision)), variables)
