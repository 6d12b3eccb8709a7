"""A MOTChallenge folder, or a plain folder of frames, as footage."""

import configparser
import math
import os
import re
from collections import Counter
from collections.abc import Container, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from reidjax import progress
from reidjax.data.images import in_colour, upright
from reidjax.data.readers.folders import images_below, loose_images
from reidjax.errors import UserError
from reidjax.threads import threaded
from reidjax.tracking.boxes import Picture
from reidjax.tracking.footage.frames import USUAL_FRAME_RATE, BrokenOff, Footage, Frame
from reidjax.tracking.footage.mot import MOST_FRAMES

INFO = "seqinfo.ini"


class SequenceInfo(NamedTuple):
    name: str
    images: Path
    frame_rate: float | None
    length: int


def read_info(folder: Path) -> SequenceInfo:
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read(folder / INFO, encoding="utf-8-sig")
        facts = {key: value for section in parser.values() for key, value in section.items()}
        rate = float(facts["framerate"]) if "framerate" in facts else None
        length = int(facts.get("seqlength", 0))
        if not ((rate is None or 0 < rate < math.inf) and length <= MOST_FRAMES):
            raise ValueError(f"frameRate must be above 0, and seqLength at most {MOST_FRAMES:,}")
    except (configparser.Error, ValueError) as error:
        raise UserError(f"Cannot read {folder / INFO}: {error}") from None
    return SequenceInfo(facts.get("name", ""), folder / facts.get("imdir", "img1"), rate, length)


def loose_frames(folder: Path) -> list[str]:
    """The numbered images of a plain folder of frames. One alone is a cover or a plot."""
    paths = [path for path in loose_images(folder) if re.search(r"\d", Path(path).stem)]
    return paths if len(paths) > 1 else []


def open_sequence(
    folder: Path, detected: Int[np.ndarray, " n"], true: Int[np.ndarray, " m"], rate: float | None = None
) -> Footage:
    """`detected` and `true` are the frames of the rows of its detections and of its ground truth."""
    info, mentioned = read_info(folder), np.union1d(detected, true)
    if not (rate or info.frame_rate):
        progress.say(
            f"{folder}: no {INFO} gives a frameRate, so it is taken as {USUAL_FRAME_RATE:g}. See --frame-rate"
        )
    rate = rate or info.frame_rate or USUAL_FRAME_RATE
    if info.images.is_dir():
        paths = images_below(info.images, Counter())
        return ImageSequence(_by_frame(paths, info, mentioned), rate, info.length)
    if paths := loose_frames(folder):
        return ImageSequence(_in_order(paths, info, mentioned), rate, info.length)
    return BlankSequence(
        detected, rate, int(max(info.length or true.max(initial=0), detected.max(initial=0)))
    )


class ImageSequence:
    """Image files, by the numbers of their frames."""

    has_pictures = True

    def __init__(self, paths: dict[int, str], frame_rate: float, declared: int) -> None:
        self._paths, self.frame_rate = paths, frame_rate
        self.length = max(declared, *paths)
        self.damaged: dict[int, str] = {}

    def frames(self, only: Container[int] | None = None) -> Iterator[Frame]:
        first = min(self._paths)
        numbers = [number for number in self._paths if only is None or number in only]
        for number, picture in zip(numbers, threaded(self._read, numbers), strict=True):
            if picture is not None:
                yield Frame(number, (number - first) / self.frame_rate, picture)
        if max(self._paths) < self.length:
            raise BrokenOff(f"{INFO} counts {self.length:,} frames")

    def files(self) -> list[Path]:
        return [Path(path) for path in self._paths.values() if os.access(path, os.R_OK)]

    def _read(self, number: int) -> Picture | None:
        try:
            return np.asarray(in_colour(upright(self._paths[number])))
        except UserError as error:
            self.damaged[number] = str(error)
            return None


class BlankSequence:
    """Frames that show nothing. Of a run without boxes only the last is given: no other changes a track."""

    has_pictures = False

    def __init__(self, detected: Int[np.ndarray, " n"], frame_rate: float, length: int) -> None:
        self.frame_rate, self.length = frame_rate, length
        self.damaged: dict[int, str] = {}
        numbers = np.unique(np.concatenate([[1, self.length], detected - 1, detected]))
        self._numbers = numbers[(numbers >= 1) & (numbers <= self.length)]

    def files(self) -> list[Path]:
        return []

    def frames(self, only: Container[int] | None = None) -> Iterator[Frame]:
        numbers = (number for number in map(int, self._numbers) if only is None or number in only)
        return (Frame(number, (number - 1) / self.frame_rate, None) for number in numbers)


def _in_order(paths: list[str], info: SequenceInfo, mentioned: Int[np.ndarray, " n"]) -> dict[int, str]:
    """As `_by_frame`. The names in a plain folder may be times too, and then give only the order."""
    try:
        return _by_frame(paths, info, mentioned)
    except UserError:
        progress.say(f"{Path(paths[0]).parent}: the images count as frames 1 to {len(paths):,}, by name")
        padded = {path: re.sub(r"\d+", lambda digits: digits[0].zfill(30), path) for path in paths}
        return dict(enumerate(sorted(paths, key=padded.__getitem__), 1))


def _by_frame(paths: list[str], info: SequenceInfo, mentioned: Int[np.ndarray, " n"]) -> dict[int, str]:
    """Each frame's image: by the last number in its name, unless the rows count from the first image."""
    named = sorted((int(found[-1]), path) for path in paths if (found := re.findall(r"\d+", Path(path).stem)))
    if not named:
        raise UserError(f"The images in {info.images} have no numbers. Name them 000001.jpg and so on.")
    (first, first_path), (last, _) = named[0], named[-1]
    rows = set(mentioned.tolist())

    def matches(shift: int) -> int:
        return sum(number - shift in rows for number, _ in named)

    by_name = first >= 1 and last <= MOST_FRAMES and (last == info.length or matches(0) >= matches(first - 1))
    shift = 0 if by_name else first - 1
    # Where most frames would lack an image, the numbers are something else, such as times.
    plausible = 2 * matches(shift) > len(rows) if rows else 2 * len(named) > last - first
    for (before, one), (after, other) in pairwise(named):
        if after == before or (after > before + 1 and not (plausible and last - shift <= MOST_FRAMES)):
            raise UserError(
                f"{other} follows {one}. Give each image the number of its frame, counted from 1."
            )
    if first != 1:
        progress.say(f"{first_path} is taken as frame {first - shift}")
    if missing := last - first + 1 - len(named):
        progress.say(f"{info.images}: skipped {missing:,} frames that have no image")
    return {number - shift: path for number, path in named}
