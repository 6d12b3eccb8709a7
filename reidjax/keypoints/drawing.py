"""Pictures of skeletons."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

SIDES = {"left": "#00e5ff", "right": "#ffb000"}


def skeletons(
    picture: np.ndarray,
    people: np.ndarray,
    limbs: Sequence[tuple[int, int]],
    sides: Sequence[str],
    threshold: float,
) -> np.ndarray:
    """A copy of an RGB picture with each person's joints (x, y, confidence), coloured by their side."""
    image = Image.fromarray(picture)
    pen = ImageDraw.Draw(image)
    colours = [SIDES.get(side, "white") for side in sides]
    for joints in people:
        found, places = joints[:, 2] >= threshold, (joints[:, :2] - 0.5).tolist()
        thickness = max(1, round(np.ptp(joints[:, :2], axis=0).max() / 100))
        for one, other in limbs:
            if found[one] and found[other]:
                colour = colours[one] if colours[one] == colours[other] else "white"
                pen.line([*places[one], *places[other]], colour, thickness)
        for joint in np.flatnonzero(found):
            pen.circle(places[joint], 1.2 * thickness, colours[joint])
    return np.asarray(image)


def grid(rows: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """Pictures of one size, as one."""
    return np.concatenate([np.concatenate(row, 1) for row in rows])
