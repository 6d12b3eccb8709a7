"""A frame of video, and the people cut out of it by boxes of left, top, right and bottom, in pixels."""

import numpy as np
from jaxtyping import Bool, Float, UInt8
from numpy.typing import ArrayLike
from PIL import Image

from reidjax.data.images import in_colour
from reidjax.errors import UserError

Boxes = Float[np.ndarray, "n 4"]
Picture = UInt8[np.ndarray, "height width 3"]

# No picture is this large, and the squares of much larger sides overflow.
FARTHEST = 1e6
_CHANNELS = (1, 3, 4)


def as_boxes(boxes: ArrayLike) -> Boxes:
    corners = np.asarray(boxes, float)
    if corners.size and corners.shape[1:] != (4,):
        raise UserError(
            f"`boxes` must have rows of left, top, right and bottom, not the shape {corners.shape}."
        )
    return corners.reshape(-1, 4)


def as_picture(frame: ArrayLike | Image.Image | None) -> np.ndarray:
    """With three channels last, or grey with none."""
    picture = np.asarray(in_colour(frame) if isinstance(frame, Image.Image) else frame)
    if picture.dtype != np.uint8 or picture.ndim not in (2, 3):
        raise UserError("A model needs each `frame` as a PIL image or a uint8 array.")
    if picture.ndim == 3 and picture.shape[2] not in _CHANNELS:
        if picture.shape[0] not in _CHANNELS:
            raise UserError(f"`frame` must have the shape (height, width, 3), not {picture.shape}.")
        picture = picture.transpose(1, 2, 0)
    return picture if picture.ndim == 2 else picture[..., 0] if picture.shape[2] == 1 else picture[..., :3]


def refuse_fractions(boxes: Boxes) -> None:
    # A detector's fractions may reach a little past the picture's edge.
    if boxes.any() and (abs(boxes) < 2).all():
        raise UserError(
            "`boxes` run from 0 to 1, not in pixels. Multiply them by the frame's width and height."
        )


def usable(boxes: Boxes, picture: Picture | None) -> Bool[np.ndarray, " n"]:
    """Which boxes are within reach and cover at least a pixel each way, of the picture if there is one."""
    inside = boxes if picture is None else _clipped(boxes, picture)
    with np.errstate(all="ignore"):
        return (inside[:, 2:] - inside[:, :2] >= 1).all(axis=1) & (abs(boxes) <= FARTHEST).all(axis=1)


def cut_out(picture: Picture, boxes: Boxes) -> list[Picture]:
    """What shows of each usable box."""
    corners = np.floor(_clipped(boxes, picture) + 0.5).astype(int)
    return [picture[top:bottom, left:right] for left, top, right, bottom in corners]


def _clipped(boxes: Boxes, picture: Picture) -> Boxes:
    return boxes.clip(0, picture.shape[1::-1] * 2)
