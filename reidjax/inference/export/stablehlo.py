"""StableHLO, in the container of `jax.export`."""

import jax
import numpy as np
from etils import epath

from reidjax import files
from reidjax.inference.export.check import check
from reidjax.inference.export.graph import portable
from reidjax.inference.loading import AnyModel

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def write(model: AnyModel, out: epath.Path) -> str:
    function, batch = portable(model)

    @jax.jit
    def run(images: jax.Array) -> jax.Array:
        return function(model.variables, images)

    content = jax.export.export(run, platforms=PLATFORMS)(batch).serialize()
    loaded = jax.export.deserialize(content)
    nearness = check(model, lambda images: np.asarray(loaded.call(images)))
    files.write_bytes(out, bytes(content))
    return nearness
