"""Runs a trained network over images, on this host's devices."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Array

from reidjax import parallel, progress
from reidjax.errors import UserError
from reidjax.threads import slices


def checked_images(images: Any, size: tuple[int, int]) -> Array:
    """Floats are refused, since under `jit` there is no telling whether they run to 1 or to 255."""
    dtype, shape = getattr(images, "dtype", type(images).__name__), getattr(images, "shape", ())
    if dtype != np.uint8 or shape[1:] != (*size, 3):
        raise UserError(
            f"`apply` takes uint8 RGB images of shape (n, {size[0]}, {size[1]}, 3), not {dtype} of shape "
            f"{shape}. Resize them, and scale them to whole numbers from 0 to 255."
        )
    return images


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


def forward_in_one_shape(network: Any, variables: parallel.Replicated, pixels: np.ndarray) -> np.ndarray:
    """The module's outputs for one image or more, from a single program whatever their number."""
    block = 2 if network.policy.platform == "cpu" else 32
    padded = np.concatenate([pixels, np.zeros((-len(pixels) % block, *pixels.shape[1:]), pixels.dtype)])
    runs = [
        run
        for rows in slices(len(padded), block)
        for run in parallel.map_rows(_apply, variables, padded[rows], network, "__call__", block=block)
    ]
    return np.concatenate(runs)[: len(pixels)]
