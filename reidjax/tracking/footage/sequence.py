"""A MOTChallenge folder as footage."""

import configparser
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from reidjax import progress
from reidjax.data.images import in_colour, upright
from reidjax.data.readers.folders import images_below
from reidjax.errors import UserError
from reidjax.threads import threaded
from reidjax.tracking.boxes import Picture
from reidjax.tracking.footage.frames import BrokenOff, Frame
from reidjax.tracking.footage.mot import MOST_FRAMES

USUAL_FRAME_RATE = 25.0


class ImageSequence:
    """The images in `img1/`, at the rate in `seqinfo.ini`. Without images, frames that show nothing."""

    def __init__(self, folder: Path, last_detection: int) -> None:
        parser = configparser.ConfigParser(interpolation=None)
        try:
            parser.read(folder / "seqinfo.ini", encoding="utf-8-sig")
            facts = {key: value for section in parser.values() for key, value in section.items()}
            self.frame_rate = float(facts.get("framerate", USUAL_FRAME_RATE))
            declared = int(facts.get("seqlength", 0))
            if not (0 < self.frame_rate < math.inf and declared <= MOST_FRAMES):
                raise ValueError(f"frameRate must be above 0, and seqLength at most {MOST_FRAMES:,}")
        except (configparser.Error, ValueError) as error:
            raise UserError(f"Cannot read {folder / 'seqinfo.ini'}: {error}") from None
        if "framerate" not in facts:
            progress.say(f"{folder}: no seqinfo.ini gives a frameRate, so it is taken as {self.frame_rate:g}")
        images = folder / facts.get("imdir", "img1")
        self.has_pictures = images.is_dir()
        self._paths = _in_order(images_below(images, Counter())) if self.has_pictures else []
        self.length = max(declared, len(self._paths) or last_detection)

    def frames(self) -> Iterator[Frame]:
        pictures = threaded(_read, self._paths) if self.has_pictures else [None] * self.length
        for index, picture in enumerate(pictures):
            yield Frame(index + 1, index / self.frame_rate, picture)
        if 0 < len(self._paths) < self.length:
            raise BrokenOff(f"seqinfo.ini counts {self.length:,} frames")


def _in_order(paths: list[str]) -> list[str]:
    """By the last number in their names. A missing frame would put all later detections on the wrong one."""
    numbered = sorted((int(re.findall(r"\d+", f"0 {Path(path).stem}")[-1]), path) for path in paths)
    for (before, first), (after, second) in pairwise(numbered):
        if after != before + 1:
            raise UserError(f"{second} follows {first}. Number the frames consecutively, with none missing.")
    return [path for _, path in numbered]


def _read(path: str) -> Picture:
    try:
        return np.asarray(in_colour(upright(path)))
    except UserError as error:
        raise BrokenOff(str(error)) from None
