"""The model as the function that ONNX and StableHLO both hold."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from reidjax.inference.model import Model
from reidjax.models.layers import Arithmetic


def portable(model: Model) -> tuple[Callable[[dict[str, Any], jax.Array], Any], jax.ShapeDtypeStruct]:
    """`embed(variables, images)` in float32 with no device's own kernels, and a batch of any size for it."""
    encoder = model.encoder.clone(arithmetic=Arithmetic())
    (batch,) = jax.export.symbolic_shape("batch")
    return encoder.apply, jax.ShapeDtypeStruct((batch, *encoder.size, 3), np.uint8)
