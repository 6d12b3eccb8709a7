"""Pictures of results."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

Row = tuple[str, Sequence[tuple[str, bool]]]
"""A query's file, and its matches' files with whether each shows the same person."""

CROP, FRAME, GAP, TITLE = (48, 96), 3, 12, 30
RIGHT, WRONG = "#1a9850", "#d73027"
SIDES = {"left": "#00e5ff", "right": "#ffb000"}


def ranked_matches(panels: Mapping[str, Sequence[Row]]) -> Image.Image:
    """Titled panels side by side. Each row is a query, then its matches framed in green or red."""
    cell_width, cell_height = (side + 2 * FRAME + 2 for side in CROP)
    rows = next(iter(panels.values()))
    panel_width = (1 + len(rows[0][1])) * cell_width + 3 * GAP
    sheet = Image.new("RGB", (len(panels) * panel_width, TITLE + len(rows) * cell_height + GAP), "white")

    def paste(path: str, colour: str, x: int, y: int) -> None:
        with Image.open(path) as image:
            sheet.paste(ImageOps.expand(image.convert("RGB").resize(CROP), FRAME, colour), (x, y))

    for index, (title, rows) in enumerate(panels.items()):
        left = index * panel_width + GAP
        ImageDraw.Draw(sheet).text((left + FRAME, 5), title, "black", ImageFont.load_default(18))
        for line, (query, matches) in enumerate(rows):
            top = TITLE + line * cell_height
            paste(query, "white", left, top)
            for rank, (path, right) in enumerate(matches, 1):
                paste(path, RIGHT if right else WRONG, left + GAP + rank * cell_width, top)
    return sheet


def numbered_boxes(picture: np.ndarray, boxes: np.ndarray, identities: np.ndarray) -> np.ndarray:
    """A copy of an RGB picture, with each box (left, top, right, bottom) in its identity's own colour."""
    image = Image.fromarray(picture)
    pen, size = ImageDraw.Draw(image), max(12, image.height // 40)
    font = ImageFont.load_default(size)
    for box, identity in zip(boxes.tolist(), identities.tolist(), strict=True):
        # Steps of the golden angle keep near numbers far apart in hue.
        colour = f"hsv({identity * 137.5 % 360}, 70%, 100%)"
        corner = max(box[0], 0) + 3, max(box[1], 0)
        left, _, right, bottom = pen.textbbox(corner, str(identity), font)
        pen.rectangle(box, outline=colour, width=size // 6)
        pen.rectangle((left - 3, corner[1], right + 3, bottom + 3), colour)
        pen.text(corner, str(identity), "black", font)
    return np.asarray(image)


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
