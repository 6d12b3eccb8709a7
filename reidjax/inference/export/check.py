"""The test that an export must pass."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, UInt8

from reidjax.data.images import Stream
from reidjax.data.synthetic import CAMERAS, render_crop, sample_person
from reidjax.errors import UserError
from reidjax.inference.model import Model

Embed = Callable[[UInt8[np.ndarray, "n height width 3"]], Float[np.ndarray, "n d"]]

LEAST_COSINE = 0.9999


def check(model: Model, embed: Embed) -> float:
    """The least cosine between `model` and `embed` on synthetic people, alone and in a batch of three."""
    rng = np.random.default_rng(0)
    crops = [render_crop(sample_person(rng), camera, rng)[0] for camera in CAMERAS["source"][:4]]
    images = Stream(crops, model.encoder.size)[:]
    expected = model.embed(images)
    if not np.isfinite(expected).all():
        raise UserError("The model's embeddings are not finite numbers. Export an earlier checkpoint.")
    found = np.concatenate([embed(images[:1]), embed(images[1:])])
    # The cosine of unit vectors, taken from their distance so that a wrong length fails too.
    cosine = 1 - float(np.square(found - expected).sum(1).max()) / 2
    if not cosine >= LEAST_COSINE:
        raise UserError(
            f"The export differs from the model (a cosine of {cosine:.5f}, under {LEAST_COSINE}), "
            "so nothing was written. Use another --format."
        )
    return cosine
