"""A trained ReID model, ready to embed images."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, cast

import jax
import numpy as np
from jaxtyping import Array, Float, UInt8

from reidjax import parallel
from reidjax.data.domains import probe
from reidjax.data.images import Size
from reidjax.data.streams import Pixels, Stream, subset
from reidjax.files import PathLike
from reidjax.model_folder import Card, model_identity, read_model, write_model
from reidjax.nn.forward import checked_images, forward, forward_in_one_shape
from reidjax.nn.precision import Precision, device_policy
from reidjax.reid.embedder import Embedder
from reidjax.reid.encoder import NECK_EPS, Architecture, Encoder, Preprocessing


class ReidCard(Card):
    TRAINED_BY = "adapt"

    kind: Literal["reid"] = "reid"
    architecture: Architecture
    preprocessing: Preprocessing

    def abstract_variables(self, stored: dict[str, Any]) -> dict[str, Any]:
        encoder = Encoder(self.architecture, self.preprocessing)
        images = jax.ShapeDtypeStruct((1, *encoder.size, 3), np.uint8)
        shapes = jax.eval_shape(lambda images: encoder.init(jax.random.key(0), images), images)
        return shapes | ({"calibration": {"novelty": np.empty(1)}} if "calibration" in stored else {})


@dataclass(frozen=True, eq=False)
class ReidModel(Embedder):
    encoder: Encoder
    variables: dict[str, Any] = field(repr=False)
    """Linen's `params` and `batch_stats`, and `calibration` in a calibrated model."""
    identity: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    """Empty unless the model is as it was loaded."""

    @property
    def size(self) -> Size:
        """The height and width that images are resized to."""
        return self.encoder.size

    @property
    def dimensions(self) -> int:
        """The length of an embedding."""
        return int(np.prod(self.encoder.feature_shape))

    @property
    def untrained_novelty(self) -> float:
        """How new its site still is to the backbone, from 0 to 1, though the necks have been fitted to it."""
        return float(np.sum(self.variables.get("calibration", {}).get("novelty", 0)))

    @property
    def backbone_statistics(self) -> dict[str, Any]:
        """The running statistics of a ResNet's batch norms. Other backbones have none."""
        return self.variables["batch_stats"].get(self.encoder.backbone.NAME, {})

    def apply(self, variables: dict[str, Any], images: UInt8[Any, "n h w 3"]) -> Float[Array, "n d"]:
        """`embed` as a pure function, for `jax.jit` and `jax.grad`. Images are uint8 RGB of its `size`."""
        return cast(Array, self.encoder.apply(variables, checked_images(images, self.size)))

    def embed_pixels(self, pixels: Pixels) -> Float[np.ndarray, "n d"]:
        """Embeds images of the model's size, on this host alone."""
        if not len(pixels):
            return np.empty((0, self.dimensions), np.float32)
        return self._map("__call__", self._replicas, pixels)

    def embed_crops(self, crops: Sequence[np.ndarray]) -> Float[np.ndarray, "n d"]:
        pixels = Stream(crops, self.size)[:]
        return forward_in_one_shape(self.encoder, self._replicas, pixels) if crops else self.embed(crops)

    def embed_together(self, pixels: Pixels, before_neck: bool = False) -> np.ndarray:
        """Embeds decoded images, shared out among a run's hosts, which must all call this."""
        method = "features" if before_neck else "__call__"
        # Training needs the devices' memory back afterwards.
        replicas = self._replicated()
        return parallel.across_hosts(
            lambda share: self._map(method, replicas, subset(pixels, share)), len(pixels)
        )

    def warm_up(self) -> None:
        """Compiles what a run's first round embeds with."""
        self.is_sound()
        blank = np.broadcast_to(np.uint8(0), (256 * jax.local_device_count(), *self.size, 3))
        self._map("features", self._replicated(), blank)

    def with_statistics(self, features: Float[np.ndarray, "n branches d"]) -> "ReidModel":
        """This model with its necks set to the statistics of `features`, taken before the necks."""
        statistics = {"mean": features.mean(0, np.float64), "var": features.var(0, np.float64)}
        merged = self.variables["batch_stats"] | {"neck_norm": jax.tree.map(np.float32, statistics)}
        return replace(self, variables=self.variables | {"batch_stats": merged})

    def neck_as_linear(self) -> tuple[Float[np.ndarray, "branches d"], Float[np.ndarray, "branches d"]]:
        """The gain and the bias that the trained necks apply to each feature."""
        statistics, scale = (
            self.variables["batch_stats"]["neck_norm"],
            self.variables["params"]["neck_norm"]["scale"],
        )
        gain = np.asarray(scale) / np.sqrt(np.asarray(statistics["var"]) + NECK_EPS)
        return gain, -np.asarray(statistics["mean"]) * gain

    def necked(self, features: Float[np.ndarray, "n branches d"]) -> Float[np.ndarray, "n branches d"]:
        gain, bias = self.neck_as_linear()
        return features * gain + bias

    def with_untrained_novelty(self, novelty: float) -> "ReidModel":
        return replace(
            self, variables=self.variables | {"calibration": {"novelty": np.array([novelty], np.float32)}}
        )

    def is_sound(self) -> bool:
        features = self._map("__call__", self._replicated(), probe(self.size))
        return bool(np.allclose(np.linalg.norm(features, axis=1), 1, atol=0.01))

    def save(self, folder: PathLike) -> None:
        """Writes `model.json` and `weights.safetensors`, which `reidjax.load` opens."""
        card = ReidCard(architecture=self.encoder.architecture, preprocessing=self.encoder.preprocessing)
        write_model(folder, card, self.variables)

    @cached_property
    def _replicas(self) -> parallel.Replicated:
        return self._replicated()

    def _replicated(self) -> parallel.Replicated:
        """The variables for inference: the backbone's norms are folded here, and so not for every batch."""
        encoder, params, name = self.encoder, self.variables["params"], self.encoder.backbone.NAME
        folded = encoder.backbone.folded(params[name], self.backbone_statistics, encoder.grid, encoder.policy)
        necks = {"neck_norm": self.variables["batch_stats"]["neck_norm"]}
        return parallel.Replicated({"params": params | {name: folded}, "batch_stats": necks})

    def _map(self, method: str, replicas: parallel.Replicated, pixels: Pixels) -> np.ndarray:
        # On a CPU, a block's activations should stay in the cache.
        cpu_block = max(1, 1024 // int(np.prod(self.encoder.grid)))
        return np.concatenate(list(forward(self.encoder, method, replicas, pixels, cpu_block, "embedding")))


def load(path: PathLike, precision: Precision = "auto") -> ReidModel:
    """As `reidjax.load`, for a ReID model alone."""
    card, variables = read_model(path, ReidCard)
    model = ReidModel(Encoder(card.architecture, card.preprocessing, device_policy(precision)), variables)
    model.identity.update(model_identity(path))
    return model
