"""A camera's detections on disk: a MOTChallenge file that grows as they are found.

Its first line names the detector. After each detected frame's rows, a comment gives that frame's number and
a digest of its pixels. So rows are reused only for the very same picture, and a torn end is told by itself.
"""

import hashlib
import io
import re
from collections.abc import Iterator, Set
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from reidjax import files
from reidjax.tracking.boxes import Detections
from reidjax.tracking.footage.frames import Frame
from reidjax.tracking.footage.mot import MotRows, is_result, read_rows, write_table

# Tracks that have a detection in this share of their frames come from a detector that skipped none.
FULL_SHARE = 2 / 3
_TITLE = b"# reidjax detector "
_ROW = re.compile(rb"\d+,-1,(-?\d+\.\d\d,){4}\d+\.\d{3},-1,-1,-1\n")
_FRAME = re.compile(rb"# frame (\d+) [0-9a-f]{16}\n")


class SavedDetections(ExitStack):
    """`recall` the frames in order until one is unknown, and `add` those from there on."""

    def __init__(self, path: Path, detector: str) -> None:
        super().__init__()
        check_replaceable(path)
        self._path, self._title = path, _TITLE + detector.encode() + b"\n"
        self._earlier: IO[bytes] = self.enter_context(path.open("rb") if path.exists() else io.BytesIO())
        self._valid = len(self._title) if self._earlier.readline() == self._title else 0
        self._file: IO[bytes] | None = None

    def recall(self, frame: Frame) -> Detections | None:
        rows = []
        while _ROW.fullmatch(line := self._earlier.readline()):
            rows.append(line)
        if not self._valid or line != _comment(frame):
            return None
        self._valid = self._earlier.tell()
        return _parsed(rows)

    def add(self, frame: Frame, found: Detections) -> Detections:
        """Returns the detections rounded as they are saved, so that a resumed run equals an unbroken one."""
        if self._file is None:
            if not self._valid:
                files.write_bytes(self._path, self._title)
            self._file = self.enter_context(self._path.open("ab"))
            self._file.truncate(self._valid or len(self._title))
        text, count = io.BytesIO(), len(found.scores)
        write_table(text, MotRows(np.full(count, frame.number), np.full(count, -1), *found))
        self._file.write(text.getvalue() + _comment(frame))
        self._file.flush()
        return _parsed(text.getvalue().splitlines())


class Coverage(NamedTuple):
    """Which frames the detector behind a file of boxes saw. Unless reidjax wrote the file, all."""

    skipped: Set[int] = frozenset()
    share: float = 1.0
    end: int = 0
    """The last frame that it saw, or 0 if that is not known."""


def coverage(path: Path) -> Coverage:
    # A pipe has been read already.
    if not path.is_file():
        return Coverage()
    with path.open("rb") as file:
        if file.read(len(_TITLE)) == _TITLE:
            seen = {int(found[1]) for line in file if (found := _FRAME.fullmatch(line.rstrip() + b"\n"))}
            span = range(min(seen, default=0), max(seen, default=0) + 1)
            return Coverage(set(span) - seen, max(len(seen), 1) / len(span), span[-1])
        file.seek(0)
        if not is_result(file):
            return Coverage()
    # Tracks serve as detections too. In a frame that was skipped, all their boxes fill gaps.
    rows = read_rows(path)[0]
    frames = set(rows.frames.tolist())
    skipped = frames - set(rows.frames[rows.scores != 0].tolist())
    share = 1 - len(skipped) / max(len(frames), 1)
    return Coverage(skipped, share) if 0 < share < FULL_SHARE else Coverage()


def check_replaceable(path: Path) -> None:
    files.check_replaceable(path, "a file of detections", _is_own)


def _is_own(file: IO[bytes]) -> bool:
    lines: Iterator[bytes] = (line for line in file if line.endswith(b"\n"))
    return file.read(len(_TITLE)) == _TITLE and all(
        _ROW.fullmatch(line) or _FRAME.fullmatch(line) for index, line in enumerate(lines) if index
    )


def _comment(frame: Frame) -> bytes:
    assert frame.picture is not None
    digest = hashlib.sha256(f"{frame.picture.shape} {frame.pixel_aspect}".encode())
    digest.update(np.ascontiguousarray(frame.picture).data)
    return f"# frame {frame.number} {digest.hexdigest()[:16]}\n".encode()


def _parsed(rows: list[bytes]) -> Detections:
    table = np.array([row.split(b",")[2:7] for row in rows], float).reshape(-1, 5)
    return Detections(np.hstack([table[:, :2], table[:, :2] + table[:, 2:4]]), table[:, 4])
