"""The classes of boxes, in MOTChallenge's numbers."""

import re
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

PEDESTRIAN, VEHICLE_WITHOUT_MOTOR, DISTRACTOR, LAST_CLASS = 1, 6, 8, 13
# Riders, people who stand still, look-alikes and reflections: following them is neither right nor wrong.
DISTRACTORS = (2, 7, DISTRACTOR, 12)
OTHER = -2
"""A class whose name shows that it is neither a person nor a distractor."""
LABELS = "labels.txt"

_NUMBERS = {
    **dict.fromkeys(("person", "persons", "people", "pedestrian", "pedestrians", "human"), PEDESTRIAN),
    **dict.fromkeys(("persononvehicle", "staticperson", "distractor", "reflection"), DISTRACTOR),
    **dict.fromkeys(("nonmotvehicle", "nonmotorizedvehicle"), VEHICLE_WITHOUT_MOTOR),
}


def class_of(name: str) -> int:
    return _NUMBERS.get(re.sub(r"[\W_]", "", name.lower()), OTHER)


def numbered_classes(column: Float[np.ndarray, " n"], folder: Path, certain: bool) -> Int[np.ndarray, " n"]:
    """A column's classes, by the `labels.txt` in `folder` if there is one. -1, or 0 throughout, is a person.

    Unless the column is `certain` to hold classes, it may hold MOT15's positions in the world.
    """
    known = (column == column.round()) & (column >= -1) & (column <= (10_000 if certain else LAST_CLASS))
    if not known.all():
        return np.full(len(column), PEDESTRIAN)
    numbers, labels = column.astype(int), folder / LABELS
    if labels.is_file() and (numbers > 0).any():
        names = labels.read_text("utf-8-sig", "replace").strip().splitlines()
        # CVAT counts the lines from 1, and YOLO from 0.
        lines = enumerate(names, 0 if (numbers == 0).any() else 1)
        classes = {line: PEDESTRIAN if len(names) == 1 else class_of(name) for line, name in lines}
        classes[-1] = PEDESTRIAN
        return np.array([classes.get(each, OTHER) for each in numbers.tolist()], int)
    return np.where((numbers < 0) | (numbers <= 0).all(), PEDESTRIAN, numbers)
