"""Checks and normal forms for the arrays that callers pass."""

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from reidjax.errors import UserError
from reidjax.vectors import unit_length


def checked_features(features: ArrayLike, name: str) -> Float[np.ndarray, "n d"]:
    """Unit-length float32 rows, or an error that names the argument."""
    try:
        array = np.asarray(features, np.float32)
    except (TypeError, ValueError) as error:
        raise UserError(f"`{name}` is not an array of numbers: {error}") from None
    if array.size == 0:
        raise UserError(f"`{name}` is empty.")
    if array.ndim != 2:
        raise UserError(f"`{name}` must have the shape (images, dimensions), not {array.shape}.")
    broken = np.flatnonzero(~np.isfinite(array).all(axis=1))
    if len(broken):
        raise UserError(f"`{name}` holds NaN or infinity in {len(broken)} rows, first in row {broken[0]}.")
    return unit_length(array)


def checked_labels(labels: ArrayLike, name: str, count: int, of: str) -> np.ndarray:
    """One label (a number or text) for each of the `count` rows of the argument named `of`."""
    array = np.asarray(labels)
    if array.shape != (count,):
        raise UserError(f"`{name}` has the shape {array.shape}, but `{of}` has {count} rows.")
    return array


def distinct_rows(features: Float[np.ndarray, "n d"]) -> tuple[Int[np.ndarray, " m"], Int[np.ndarray, " n"]]:
    """Where each distinct row first stands, in order, and which of those each row equals."""
    seen: dict[int, int] = {}
    copy_of = np.arange(len(features))
    for index, row in enumerate(features):
        first = seen.setdefault(hash(row.tobytes()), index)
        if first != index and np.array_equal(features[first], row):
            copy_of[index] = first
    firsts, which = np.unique(copy_of, return_inverse=True)
    return firsts, which
