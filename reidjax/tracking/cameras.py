"""What the user names, opened and checked before any work begins."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from reidjax import progress
from reidjax.errors import UserError
from reidjax.tracking.footage.frames import Footage
from reidjax.tracking.footage.mot import MotRows, read_rows
from reidjax.tracking.footage.sequence import ImageSequence
from reidjax.tracking.footage.video import Video
from reidjax.tracking.scoring import Truth

DETECTIONS, TRUTH = "det/det.txt", "gt/gt.txt"


@dataclass(frozen=True)
class Camera:
    name: str
    footage: Footage
    detections: MotRows | None
    """None where a detector finds them."""
    truth: Truth | None
    files: Sequence[Path]
    """Whatever was read, and so must not be overwritten."""


def open_cameras(
    inputs: Sequence[str], detections: Sequence[str] | None, truths: Sequence[str] | None, detector: bool
) -> list[Camera]:
    """One camera for each video file or MOTChallenge folder."""
    paths = [Path(each).expanduser() for each in inputs]
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Name a video file or a MOTChallenge folder.")
    found_in = [None] * len(paths) if detector else _files(paths, detections, DETECTIONS, "--detections")
    true_in = _files(paths, truths, TRUTH, "--truth")
    cameras = []
    for name, path, found, true in zip(_names(paths), paths, found_in, true_in, strict=True):
        if not (found or detector):
            raise UserError(
                f"{path} has no {DETECTIONS} of its own. Give --detections FILE, or name a detector, "
                "as in --detector facebook/detr-resnet-50."
            )
        rows = _detections(found) if found else None
        last = int(rows.frames.max(initial=0)) if rows else 0
        footage = ImageSequence(path, last) if path.is_dir() else Video(path)
        if not footage.has_pictures:
            if detector:
                raise UserError(f"{path} has no frames for the detector. Put them in {path / 'img1'}.")
            progress.say(f"{name}: there are no frames in {path / 'img1'}, so only motion is used")
        read = [each for each in (path, found, true) if each]
        cameras.append(Camera(name, footage, rows, read_rows(true) if true else None, read))
    return cameras


def _files(paths: Sequence[Path], given: Sequence[str] | None, usual: str, option: str) -> list[Path | None]:
    """The files given, or else each camera's usual one: in its folder, or beside a lone video."""
    if given:
        if len(given) != len(paths):
            raise UserError(f"{option} needs one file for each of {len(paths)} cameras, not {len(given)}.")
        return [Path(each).expanduser() for each in given]
    places = [(path if path.is_dir() else path.parent) / usual for path in paths]
    return [place if place.is_file() and places.count(place) == 1 else None for place in places]


def _names(paths: Sequence[Path]) -> list[str]:
    """Names for the outputs: the inputs' own, after their folders' if they are not all different."""
    whole = [path.resolve() if path.name in ("", "..") else path.absolute() for path in paths]
    own = [path.name if path.is_dir() else path.stem for path in whole]
    for names in (own, [f"{path.parent.name}-{name}" for path, name in zip(whole, own, strict=True)]):
        if len({name.lower() for name in names}) == len(names):
            return names
    raise UserError(
        "Two cameras have the same name, so their results would too. Rename one, or name it once."
    )


def _detections(path: Path) -> MotRows:
    rows, _ = read_rows(path)
    if rows.scores.max(initial=0) > 1:
        progress.say(f"{path} has scores above 1, which all count as certain. Scale them to run from 0 to 1")
    # MOTChallenge writes -1 for what is not known, and `track` writes 0 for a box that fills a gap.
    rows = rows.take(rows.scores != 0) if rows.scores.any() else rows
    return rows._replace(scores=np.where((rows.scores == -1).all(), 1.0, np.nan_to_num(rows.scores)))
