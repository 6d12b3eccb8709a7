"""Boxes as rows of left, top, right and bottom, in pixels."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image

from reidjax.data.frames import Boxes, Picture


class Detections(NamedTuple):
    boxes: Boxes
    scores: Float[np.ndarray, " n"]


def overlaps(first: Boxes, second: Boxes) -> Float[np.ndarray, "n m"]:
    """Intersection over union, of every pair."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = np.maximum(sides, 0).prod(axis=2)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (first, second)]
    return shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-9)


def crowding(boxes: Boxes) -> Float[np.ndarray, " n"]:
    """Each box's largest overlap with another."""
    pairs = overlaps(boxes, boxes)
    np.fill_diagonal(pairs, 0)
    return pairs.max(axis=1, initial=0)


def with_square_pixels(picture: Picture, pixel_aspect: Fraction) -> Picture:
    """The picture at the width that a player would show."""
    if pixel_aspect == 1:
        return picture
    height, width = picture.shape[:2]
    return np.asarray(Image.fromarray(picture).resize((max(1, round(width * pixel_aspect)), height)))
