"""Picks the best of many similarities, in NumPy's arrays and JAX's alike. This imports no JAX."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float, Int

# The host searches so few pairs in less time than it takes to compile a search.
FEW_PAIRS = 2000**2


def top_k(
    maxima: Float[Any, "n groups"], members: Callable[[Any], Any], k: int, largest: Callable[..., Any]
) -> tuple[Int[Any, "n k"], Float[Any, "n k"]]:
    """Each query's `k` best keys and their similarities, from the maxima of consecutive groups of keys.

    The k best lie in the k groups with the best maxima, and a maximum costs far less than a selection.
    `members` gives the (n, chosen, group) similarities of (n, chosen) groups, and `largest` is
    `jax.lax.top_k` or its like on the host.
    """
    _, groups = largest(maxima, min(k, maxima.shape[1]))
    finalists = members(groups)
    count, _, group = finalists.shape
    best, places = largest(finalists.reshape(count, -1), k)
    return groups[np.arange(count)[:, None], places // group] * group + places % group, best
