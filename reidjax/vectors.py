"""Vector arithmetic that serves NumPy arrays on the host and JAX arrays in a step alike."""

from typing import Any, TypeVar

Vectors = TypeVar("Vectors", bound=Any)


def unit_length(vectors: Vectors) -> Vectors:
    """L2-normalises the last axis. A zero vector stays zero, and has a finite gradient."""
    squares = (vectors * vectors).sum(-1, keepdims=True)
    return vectors / vectors.__array_namespace__().sqrt(squares + (squares == 0))
