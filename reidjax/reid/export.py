"""A ReID model as the graph that exports hold."""

import numpy as np

from reidjax.export.graph import Graph
from reidjax.reid.model import ReidModel

LEAST_COSINE = 0.9999


def graph(model: ReidModel) -> Graph:
    description = "Unit length: a dot product is a similarity"
    return Graph(model.encoder, model.variables, model.size, "features", description, model.embed, _compare)


def _compare(errors: np.ndarray) -> tuple[bool, str]:
    # The cosine of unit vectors, taken from their distance so that a wrong length fails too.
    cosine = 1 - float(np.square(errors).sum(1).max()) / 2
    return cosine >= LEAST_COSINE, f"a cosine of {cosine:.6f}"
