"""A keypoint model as the graph that exports hold: its UNet, and the peaks of the heatmaps."""

import numpy as np

from reidjax.export.graph import Graph
from reidjax.keypoints.model import KeypointModel

MOST_PIXELS, MOST_CONFIDENCE = 0.05, 0.001


def graph(model: KeypointModel) -> Graph:
    description = f"x, y and confidence of {', '.join(model.joints)}"
    return Graph(model.network, model.variables, model.size, "keypoints", description, model.locate, _compare)


def _compare(errors: np.ndarray, precision: str) -> tuple[bool, str]:
    pixels, confidence = np.abs(errors[..., :2]).max(), np.abs(errors[..., 2]).max()
    return (
        pixels <= MOST_PIXELS and confidence <= MOST_CONFIDENCE,
        f"joints within {pixels:.5f} pixels and confidences within {confidence:.5f}",
    )
