"""How well found joints agree with labelled ones, in percent."""

import numpy as np
from jaxtyping import Float

RADIUS = 0.05
"""A joint is near its label within this share of the longer side of the person's box."""


def keypoint_scores(
    found: Float[np.ndarray, "n joints 3"],
    labels: Float[np.ndarray, "n joints 3"],
    sides: Float[np.ndarray, " n"],
    threshold: float,
) -> dict[str, float]:
    """Rows are x, y and a confidence in `found`, and x, y and whether there is a label in `labels`.

    A joint with a confidence of `threshold` or more is a true positive if it is near its label, and a false
    one if it is not, or has none. PCK is the share of labels that have their joint near, at any confidence.
    """
    labelled, confident = labels[..., 2] > 0, found[..., 2] >= threshold
    near = labelled & (np.linalg.norm(found[..., :2] - labels[..., :2], axis=-1) <= RADIUS * sides[:, None])
    hits, claims, wanted = (near & confident).sum(), confident.sum(), labelled.sum()
    shares = {
        "f1": (2 * hits, claims + wanted),
        "ppv": (hits, claims),
        "tpr": (hits, wanted),
        "pck": (near.sum(), wanted),
    }
    return {name: float(100 * part / max(whole, 1)) for name, (part, whole) in shares.items()}
