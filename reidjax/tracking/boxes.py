"""Boxes as rows of left, top, right and bottom, in pixels."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt8
from PIL import Image

Boxes = Float[np.ndarray, "n 4"]
Picture = UInt8[np.ndarray, "height width 3"]

# No picture is this large, and the squares of much larger sides overflow.
FARTHEST = 1e6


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


def usable(boxes: Boxes, picture: Picture | None) -> Bool[np.ndarray, " n"]:
    """Which boxes are within reach and cover at least a pixel each way, of the picture if there is one."""
    inside = boxes if picture is None else _clipped(boxes, picture)
    with np.errstate(all="ignore"):
        return (inside[:, 2:] - inside[:, :2] >= 1).all(axis=1) & (abs(boxes) <= FARTHEST).all(axis=1)


def cut_out(picture: Picture, boxes: Boxes) -> list[Picture]:
    """What shows of each usable box."""
    corners = np.floor(_clipped(boxes, picture) + 0.5).astype(int)
    return [picture[top:bottom, left:right] for left, top, right, bottom in corners]


def with_square_pixels(picture: Picture, pixel_aspect: Fraction) -> Picture:
    """The picture at the width that a player would show."""
    if pixel_aspect == 1:
        return picture
    height, width = picture.shape[:2]
    return np.asarray(Image.fromarray(picture).resize((max(1, round(width * pixel_aspect)), height)))


def _clipped(boxes: Boxes, picture: Picture) -> Boxes:
    return boxes.clip(0, picture.shape[1::-1] * 2)
