"""Runs a trained network over images, on this host's devices."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Array

from reidjax import parallel, progress


def _apply(variables: dict[str, Any], images: Array, network: Any, method: str) -> Array:
    return network.apply(variables, images, method=method)


def forward(
    network: Any,
    method: str,
    variables: parallel.Replicated,
    pixels: parallel.Sliceable,
    cpu_block: int,
    title: str,
) -> Iterator[np.ndarray]:
    """Yields what a Linen module's method makes of consecutive runs of images."""
    block, per_call = (cpu_block, 8) if network.policy.platform == "cpu" else (256, 1)
    runs = parallel.map_rows(
        _apply, variables, pixels, network, method, block=block, blocks_per_call=per_call
    )
    with progress.bar(title, len(pixels)) as bar:
        for run in runs:
            yield run
            bar.update(len(run))
