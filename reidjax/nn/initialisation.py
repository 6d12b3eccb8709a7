"""A network's first variables, where some are pretrained."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
from flax.traverse_util import flatten_dict, unflatten_dict


def initialised(init: Callable[[jax.Array], Any], seed: int, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, with the other variables that `init` makes from a key."""
    known = flatten_dict(given)

    def others(key: jax.Array) -> dict[tuple[str, ...], Any]:
        # So the compiler never sees the random weights that would only be replaced.
        return {path: leaf for path, leaf in flatten_dict(init(key)).items() if path not in known}

    return unflatten_dict(jax.jit(others)(jax.random.key(seed)) | known)
