"""A ReID model as the graph that exports hold."""

import numpy as np

from reidjax.export.graph import Graph
from reidjax.reid.model import ReidModel

LEAST_COSINE = {"float32": 0.9999, "float16": 0.999, "int8": 0.95}


def graph(model: ReidModel) -> Graph:
    description = "Unit length: a dot product is a similarity"
    return Graph(
        model.encoder,
        model.variables,
        model.size,
        "features",
        description,
        model.embed,
        _compare,
        model.identity,
    )


def _compare(errors: np.ndarray, precision: str) -> tuple[bool, str]:
    # The cosine of unit vectors, taken from their distance so that a wrong length fails too.
    cosine = 1 - float(np.square(errors).sum(1).max()) / 2
    return cosine >= LEAST_COSINE[precision], f"a cosine of {cosine:.6f}"
