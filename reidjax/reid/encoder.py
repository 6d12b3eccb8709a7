"""The ReID network: a backbone, branches pooled from it, and a linear layer and a BNNeck for each."""

from typing import Annotated, Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jaxtyping import Array, Float

from reidjax.backbones import StoredBackbone
from reidjax.backbones.protocol import Backbone, DropPath, Features, Window
from reidjax.nn.precision import Policy
from reidjax.settings import FROM_TEXT, Count, Positive, Settings, Share
from reidjax.vectors import unit_length

Branches = Annotated[
    tuple[Literal["body", "head", "upper", "lower"], ...],
    pydantic.Field(min_length=1),
    FROM_TEXT,
]
Pooling = Literal["mean", "class"]

HEAD_HEIGHT = 0.3
NECK_EPS = 1e-5


class Branching(Settings):
    """How the embedding is pooled from the backbone."""

    branches: Branches = ("body",)
    """The parts that each give a vector of the embedding: any of body, head, upper and lower."""
    pooling: Pooling = "mean"
    """How the body and the head are pooled: `mean` of the feature map, or the `class` token."""
    head_width: Share = 1.0
    """The width of the head branch's window, as a share of the image's."""
    head_weight: Positive = 1.0
    """The head branch's weight in a similarity, where each other branch has 1."""


class Architecture(Branching):
    backbone: StoredBackbone

    @property
    def branch_weights(self) -> list[float]:
        return [self.head_weight if name == "head" else 1.0 for name in self.branches]


class Preprocessing(Settings):
    """Images are resized to this, bicubically, and scaled to (RGB / 255 - mean) / std."""

    height: Count
    width: Count
    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    std: tuple[Positive, Positive, Positive] = (0.5, 0.5, 0.5)


class Encoder(nn.Module):
    """Images are RGB from 0 to 255, in any type."""

    architecture: Architecture
    preprocessing: Preprocessing
    policy: Policy = Policy()

    @property
    def backbone(self) -> Backbone:
        return self.architecture.backbone

    @property
    def size(self) -> tuple[int, int]:
        return self.preprocessing.height, self.preprocessing.width

    @property
    def grid(self) -> tuple[int, int]:
        return self.size[0] // self.backbone.stride, self.size[1] // self.backbone.stride

    @property
    def feature_shape(self) -> tuple[int, int]:
        return len(self.architecture.branches), self.backbone.width

    def setup(self) -> None:
        branches, width = self.feature_shape
        self.network = self.backbone.network(self.grid, self.policy)
        # The identity, so that the pretrained features pass through unharmed at first.
        self.projection = self.param("projection", lambda _: jnp.tile(jnp.eye(width), (branches, 1, 1)))
        feature_axes: Any = (1, 2)
        self.neck_norm = nn.BatchNorm(
            axis=feature_axes, momentum=0.9, epsilon=NECK_EPS, use_bias=False, use_fast_variance=False
        )

    def __call__(self, images: Array) -> Float[Array, "n features"]:
        """The embedding: every branch normalised, then all concatenated to unit length (ViTReID, Eq. 1)."""
        necked = unit_length(self.neck(self.features(images), train=False))
        weights = np.array(self.architecture.branch_weights, np.float32)
        return jax.lax.collapse(necked * np.sqrt(weights / weights.sum())[:, None], 1)

    def features(self, images: Array, drop_path: DropPath | None = None) -> Float[Array, "n branches d"]:
        """Each branch's vector before its neck."""
        branches = self.architecture.branches
        windows = [Window(), self.head_window()] if "head" in branches else [Window()]
        outputs = self.network(self._normalised(images), windows, drop_path)
        body, half = outputs[0].feature_map, self.grid[0] // 2
        pooled = {
            "body": self._pooled(outputs[0]),
            "head": self._pooled(outputs[-1]),
            # A map of one row has no halves, and its first cell stands in for the upper one.
            "upper": _average(body[:, :half] if half else body[:, :, :1]),
            "lower": _average(body[:, half:]),
        }
        stacked = jnp.stack([pooled[branch] for branch in branches], axis=1)
        return jnp.einsum("nbi,bio->nbo", stacked, self.projection, precision=jax.lax.Precision.HIGHEST)

    def neck(self, features: Float[Array, "n branches d"], train: bool) -> Float[Array, "n branches d"]:
        """Batch normalisation without a bias. In training it takes the statistics of these `features`."""
        return self.neck_norm(features, use_running_average=not train)

    def window_features(self, images: Array, drop_path: DropPath | None = None) -> Float[Array, "n d"]:
        """The average-pooled features of images smaller than the model's own."""
        return _average(self.network(self._normalised(images), [Window()], drop_path)[0].feature_map)

    def _pooled(self, features: Features) -> Float[Array, "n d"]:
        if self.architecture.pooling == "class" and features.class_token is not None:
            return features.class_token
        return _average(features.feature_map)

    def _normalised(self, images: Array) -> Array:
        mean, std = (
            255 * np.array(each, np.float32) for each in (self.preprocessing.mean, self.preprocessing.std)
        )
        return (images.astype(jnp.float32) - mean) / std

    def head_window(self) -> Window:
        rows = max(1, round(HEAD_HEIGHT * self.grid[0]))
        columns = max(1, round(self.architecture.head_width * self.grid[1]))
        left = (self.grid[1] - columns) // 2
        return Window(slice(0, rows), slice(left, left + columns))


def _average(feature_map: Float[Array, "n rows columns d"]) -> Float[Array, "n d"]:
    return jax.lax.collapse(feature_map, 1, 3).mean(1)
