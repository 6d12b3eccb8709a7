"""The test that an export must pass."""

from collections.abc import Callable

import numpy as np
from jaxtyping import UInt8

from reidjax.data.images import Stream
from reidjax.data.synthetic import CAMERAS, render_crop, sample_person
from reidjax.errors import UserError
from reidjax.inference.loading import AnyModel
from reidjax.inference.model import Model

Exported = Callable[[UInt8[np.ndarray, "n height width 3"]], np.ndarray]

LEAST_COSINE = 0.9999
MOST_PIXELS, MOST_CONFIDENCE = 0.05, 0.001


def check(model: AnyModel, exported: Exported) -> str:
    """Compares the two on synthetic people, alone and in a batch of three, and says how near they are."""
    rng = np.random.default_rng(0)
    crops = [render_crop(sample_person(rng), camera, rng)[0] for camera in CAMERAS["source"][:4]]
    images = Stream(crops, model.size)[:]
    expected = model.embed(images) if isinstance(model, Model) else model.locate(images)
    if not np.isfinite(expected).all():
        raise UserError("The model's outputs are not finite numbers. Export an earlier checkpoint.")
    errors = np.concatenate([exported(images[:1]), exported(images[1:])]) - expected
    if isinstance(model, Model):
        # The cosine of unit vectors, taken from their distance so that a wrong length fails too.
        cosine = 1 - float(np.square(errors).sum(1).max()) / 2
        passed, nearness = cosine >= LEAST_COSINE, f"a cosine of {cosine:.6f}"
    else:
        pixels, confidence = np.abs(errors[..., :2]).max(), np.abs(errors[..., 2]).max()
        passed = pixels <= MOST_PIXELS and confidence <= MOST_CONFIDENCE
        nearness = f"joints within {pixels:.5f} pixels and confidences within {confidence:.5f}"
    if not passed:
        raise UserError(
            f"The export differs from the model ({nearness}), so nothing was written. Use another --format."
        )
    return nearness
