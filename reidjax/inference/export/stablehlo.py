"""StableHLO, in the container of `jax.export`."""

import jax
import numpy as np
from etils import epath

from reidjax import files
from reidjax.inference.export.check import check
from reidjax.inference.export.graph import portable
from reidjax.inference.model import Model

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def write(model: Model, out: epath.Path) -> float:
    function, batch = portable(model)

    @jax.jit
    def embed(images: jax.Array) -> jax.Array:
        return function(model.variables, images)

    content = jax.export.export(embed, platforms=PLATFORMS)(batch).serialize()
    loaded = jax.export.deserialize(content)
    cosine = check(model, lambda images: np.asarray(loaded.call(images)))
    files.write_bytes(out, bytes(content))
    return cosine
