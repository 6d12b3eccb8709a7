"""The settings that every ReID method has."""

from collections.abc import Callable
from types import MappingProxyType
from typing import Annotated, Any, Literal

import pydantic

from reidjax.backbones.own import OwnBackbone
from reidjax.backbones.resnet import LastStride
from reidjax.reid.augmentation import Augmentation
from reidjax.reid.encoder import Branching
from reidjax.settings import Count, Location, Natural, Positive, Settings, Share, Weight
from reidjax.training.config import RunSettings, Schedule
from reidjax.user_code import BY_NAME


class Scratch(Settings):
    patch: Count = 8
    """The patch size, in pixels."""
    width: Count = 96
    """The embedding dimension."""
    depth: Count = 4
    """The number of blocks."""
    heads: Count = 3
    """The number of attention heads, which must divide the width."""
    hidden: Count = 384
    """The MLP's hidden dimension."""
    norm_eps: Positive = 1e-6
    """LayerNorm's epsilon."""
    layer_scale: bool = False
    """Whether each residual has a learnt gain (LayerScale)."""


class ModelSettings(Branching):
    weights: Location | None
    """A hub name, a folder of timm or Transformers weights, or a reidjax model. None trains from scratch."""
    backbone: Annotated[pydantic.InstanceOf[OwnBackbone] | None, BY_NAME] = None
    """A backbone of your own, in place of the ViT."""
    height: Count
    """The input's height in pixels, rounded to whole patches."""
    width: Count
    """The input's width in pixels, rounded to whole patches."""
    drop_path: Annotated[float, pydantic.Field(ge=0, lt=1)] = 0.0
    """The ViT's drop path rate (stochastic depth) at its last block."""
    depth: Count | None = None
    """How many of a pretrained ViT's first blocks are kept. None keeps all, as a reidjax model does."""
    last_stride: LastStride = 1
    """The stride of a ResNet's last stage. At 1, the feature map is twice as high and wide as at 2."""
    scratch: Scratch = Scratch()
    """The ViT that is trained when there are no weights."""


class IdentitySchedule(Schedule):
    """Batches hold `images` of each of `people`."""

    BATCH = ("people", "images")

    people: Annotated[int, pydantic.Field(ge=2)] = 16
    """Identities per batch (P). The batch size, over all devices, is people × images."""
    images: Count = 4
    """Instances per identity in a batch (K)."""
    drop_patches: Annotated[float, pydantic.Field(ge=0, lt=1)] = 0.0
    """Patch dropout: the share of each row of a ViT's patches that a training step leaves out."""
    full_rate_images: Natural | None = 0
    """A smaller set scales the learning rate by the square of its share of this.
    None lets `adapt` choose the rate and the rounds."""
    layer_decay: Share = 1.0
    """Layer-wise learning rate decay: each block's rate as a share of the next one's."""


class IdentityLoss(Settings):
    """ViTReID's STC loss (Eq. 13)."""

    margin: Weight | None = None
    """The triplet loss's margin (ViTReID, Eq. 10). None is the soft margin (Eq. 11)."""
    normalise: bool = True
    """Whether the soft-margin triplet loss sees L2-normalised features."""
    centre: Weight = 5e-4
    """The weight of the centre loss."""
    centre_rate: Share = 0.5
    """The learning rate of the class centres."""
    metric: Annotated[Callable[[Any, Any], Any] | None, BY_NAME] = None
    """A metric loss of your own, `f(features, labels)`, in place of the triplet loss."""


class ReidSettings(RunSettings):
    # A continued model's shape and learning rates used to be the config's.
    RETUNED = frozenset(
        [f"model.{name}" for name in ("height", "width", "branches", "pooling", "head_width", "head_weight")]
        + [f"{stage}.{name}" for stage in ("source", "target") for name in ("rate", "layer_decay")]
        + ["order"]
    )
    UNSTATED = MappingProxyType({"order": "files"})

    order: Literal["pixels", "files"] = "pixels"
    """What orders the images. `files` saves a prepared stream a pass, but orders arrays unlike files."""
    model: ModelSettings
    """The network and its input."""
    augment: Augmentation = Augmentation()
    """Data augmentation, which runs on the device."""
    loss: IdentityLoss = IdentityLoss()
    """The identity loss, on source batches and on ViTReID's pseudo-labels."""
    source: IdentitySchedule
    """The supervised stage, on the labelled source."""
