"""MOTChallenge's text files: rows of frame, identity, left, top, width, height, score and more."""

import re
from array import array
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from reidjax import files, progress
from reidjax.errors import UserError
from reidjax.threads import slices
from reidjax.tracking.boxes import Boxes

COLUMNS = "frame, identity, left, top, width, height, score"
MOST_FRAMES = 10_000_000


class MotRows(NamedTuple):
    """Boxes in the order of their frames."""

    frames: Int[np.ndarray, " n"]
    identities: Int[np.ndarray, " n"]
    boxes: Boxes
    scores: Float[np.ndarray, " n"]

    def take(self, rows: np.ndarray | slice) -> "MotRows":
        return MotRows(*(column[rows] for column in self))

    def at(self, frame: int) -> slice:
        return slice(*self.frames.searchsorted([frame, frame + 1]))


def read_rows(path: Path) -> tuple[MotRows, Int[np.ndarray, " n"]]:
    """A file's rows, and their classes: 1, a pedestrian, except in ground truth of MOT16 or later."""
    values = array("d")
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        heading = 0
        for number, line in enumerate(file, 1):
            if not (cells := _cells(line)) or line.startswith("#"):
                continue
            try:
                row = [float(cell) for cell in cells]
            except ValueError:
                row = []
            if len(row) >= 6 and row[0].is_integer() and 1 <= row[0] <= MOST_FRAMES:
                # MOT15 has ten columns, and a position where later years have the class.
                kind = row[7] if len(row) == 9 and row[7] > 0 else 1
                values.extend([*row[:6], row[6] if len(row) > 6 else 1, kind])
            elif values or len(row) >= 6 or (len(cells) >= 6 and cells[0].isdigit()) or heading == 5:
                raise UserError(
                    f"Line {number} of {path} is {line.strip()[:60]!r}. A row holds the numbers {COLUMNS}, "
                    f"with frames counted from 1 to at most {MOST_FRAMES:,}."
                )
            else:
                heading += 1
    if heading and not values:
        raise UserError(f"{path} has no row of the numbers {COLUMNS}. Save it as UTF-8 text in that form.")
    if heading:
        progress.say(f"{path}: skipped the heading, and read the columns as {COLUMNS}")
    table = np.frombuffer(values).reshape(-1, 8)
    table[:, 4:6] += table[:, 2:4]
    frames, identities, classes = np.nan_to_num(table[:, [0, 1, 7]]).astype(int).T
    order = np.argsort(frames, kind="stable")
    return MotRows(frames, identities, table[:, 2:6], table[:, 6]).take(order), classes[order]


def _cells(line: str) -> list[str]:
    # Where a spreadsheet separates cells by something else, a comma is the decimal mark.
    if ";" in line or "\t" in line.strip():
        line = line.replace(",", ".")
    line = line.replace('"', "").strip().rstrip(",;| \t")
    return re.split(r"\s*[,;|]\s*|\s+", line) if line else []


def write_rows(path: files.PathLike, rows: MotRows) -> None:
    with files.writing(path) as file:
        for run in slices(len(rows.frames), 10_000):
            frames, identities, boxes, scores = rows.take(run)
            table = np.column_stack([frames, identities, boxes[:, :2], boxes[:, 2:] - boxes[:, :2], scores])
            np.savetxt(file, table, "%d,%d,%.2f,%.2f,%.2f,%.2f,%.3f,-1,-1,-1")
