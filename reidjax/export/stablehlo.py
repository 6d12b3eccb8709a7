"""StableHLO, in the container of `jax.export`."""

import jax
import numpy as np
from etils import epath

from reidjax import files
from reidjax.export.check import check
from reidjax.export.graph import Graph

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def write(graph: Graph, out: epath.Path) -> str:
    @jax.jit
    def run(images: jax.Array) -> jax.Array:
        return graph.apply(graph.variables, images)

    content = jax.export.export(run, platforms=PLATFORMS)(graph.input()).serialize()
    loaded = jax.export.deserialize(content)
    nearness = check(graph, lambda images: np.asarray(loaded.call(images)))
    files.write_bytes(out, bytes(content))
    return nearness
