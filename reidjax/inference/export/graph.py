"""The model as the function that ONNX and StableHLO both hold."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from reidjax.inference.loading import AnyModel
from reidjax.inference.model import Model
from reidjax.models.layers import Arithmetic


def portable(model: AnyModel) -> tuple[Callable[[dict[str, Any], jax.Array], Any], jax.ShapeDtypeStruct]:
    """`apply(variables, images)` in float32 with no device's own kernels, and a batch of any size for it."""
    network = model.encoder if isinstance(model, Model) else model.network
    (batch,) = jax.export.symbolic_shape("batch")
    images = jax.ShapeDtypeStruct((batch, *model.size, 3), np.uint8)
    return network.clone(arithmetic=Arithmetic(platform="any")).apply, images
