"""All that an export asks of a model: a function, its input and its check."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import UInt8

from reidjax.nn.precision import Policy

Runner = Callable[[UInt8[np.ndarray, "n height width 3"]], np.ndarray]


class Graph(NamedTuple):
    network: Any
    """A Linen module with a `policy`, which takes uint8 images."""
    variables: dict[str, Any]
    size: tuple[int, int]
    output: str
    description: str
    """Of the output."""
    reference: Runner
    """The model as reidjax itself runs it."""
    compare: Callable[[np.ndarray, str], tuple[bool, str]]
    """From an export's differences to the reference, and its precision: whether it passes, and how near."""
    identity: dict[str, Any] | None = None
    """Of a model whose outputs are stored."""

    def apply(self, variables: dict[str, Any], images: jax.Array) -> Any:
        """In float32, with no device's own kernels."""
        return self.network.clone(policy=Policy(platform="any")).apply(variables, images)

    def input(self) -> jax.ShapeDtypeStruct:
        """A batch of any size."""
        return jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *self.size, 3), np.uint8)
