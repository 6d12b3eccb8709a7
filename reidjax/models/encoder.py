"""The ReID network: a ViT, branches pooled from it, and a linear layer and a BNNeck for each."""

from typing import Annotated, Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jaxtyping import Array, Float

from reidjax.models.layers import Arithmetic
from reidjax.models.vit import Backbone, Noise, ViT, Window
from reidjax.settings import FROM_TEXT, Count, Positive, Settings, Share

Branches = Annotated[
    tuple[Literal["body", "head", "upper", "lower"], ...],
    pydantic.Field(min_length=1),
    FROM_TEXT,
]
Pooling = Literal["mean", "class"]

HEAD_HEIGHT = 0.3


class Architecture(Settings):
    backbone: Backbone
    branches: Branches = ("body",)
    pooling: Pooling = "mean"
    head_width: Share = 1.0
    head_weight: Positive = 1.0
    """What the head counts for in a similarity, where each other branch counts for one."""


class Preprocessing(Settings):
    """Images are resized to this, bicubically, and scaled to (RGB / 255 - mean) / std."""

    height: Count
    width: Count
    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    std: tuple[Positive, Positive, Positive] = (0.5, 0.5, 0.5)


def unit_length(x: Float[Array, "... d"]) -> Float[Array, "... d"]:
    """Normalises the last axis, with a finite gradient at zero."""
    return x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-12)


class Encoder(nn.Module):
    """Images are RGB from 0 to 255, in any type."""

    architecture: Architecture
    preprocessing: Preprocessing
    arithmetic: Arithmetic = Arithmetic()

    @property
    def size(self) -> tuple[int, int]:
        return self.preprocessing.height, self.preprocessing.width

    @property
    def grid(self) -> tuple[int, int]:
        patch = self.architecture.backbone.patch
        return self.size[0] // patch, self.size[1] // patch

    @property
    def feature_shape(self) -> tuple[int, int]:
        return len(self.architecture.branches), self.architecture.backbone.width

    def setup(self) -> None:
        branches, width = self.feature_shape
        self.vit = ViT(self.architecture.backbone, self.grid, self.arithmetic)
        # The identity, so that the pretrained features pass through unharmed at first.
        self.projection = self.param("projection", lambda _: jnp.tile(jnp.eye(width), (branches, 1, 1)))
        feature_axes: Any = (1, 2)
        self.neck_norm = nn.BatchNorm(
            axis=feature_axes, momentum=0.9, use_bias=False, use_fast_variance=False
        )

    def __call__(self, images: Array) -> Float[Array, "n features"]:
        """The embedding: every branch normalised, then all concatenated to unit length (ViTReID, Eq. 1)."""
        necked = unit_length(self.neck(self.features(images), train=False))
        settings = self.architecture
        weights = np.array(
            [settings.head_weight if name == "head" else 1 for name in settings.branches], np.float32
        )
        return jax.lax.collapse(necked * np.sqrt(weights / weights.sum())[:, None], 1)

    def features(self, images: Array, noise: Noise | None = None) -> Float[Array, "n branches d"]:
        """Each branch's vector before its neck."""
        branches = self.architecture.branches
        windows = [Window(), self.head_window()] if "head" in branches else [Window()]
        outputs = self.vit(self._normalised(images), windows, noise)
        by_class = self.architecture.pooling == "class"
        body, half = outputs[0], self.grid[0] // 2 * self.grid[1]
        pooled = {
            "body": body.summary if by_class else body.patches.mean(1),
            "head": outputs[-1].summary if by_class else outputs[-1].patches.mean(1),
            "upper": body.patches[:, : max(half, 1)].mean(1),
            "lower": body.patches[:, half:].mean(1),
        }
        stacked = jnp.stack([pooled[branch] for branch in branches], axis=1)
        return jnp.einsum("nbi,bio->nbo", stacked, self.projection, precision=jax.lax.Precision.HIGHEST)

    def neck(self, features: Float[Array, "n branches d"], train: bool) -> Float[Array, "n branches d"]:
        """Batch normalisation without a bias. In training it takes the statistics of these `features`."""
        return self.neck_norm(features, use_running_average=not train)

    def window_features(self, images: Array, noise: Noise | None = None) -> Float[Array, "n d"]:
        """The mean patch token of images smaller than the model's own."""
        return self.vit(self._normalised(images), [Window()], noise)[0].patches.mean(1)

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
