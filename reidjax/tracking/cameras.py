"""What the user names, opened and checked before any work begins."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from reidjax import progress
from reidjax.errors import UserError
from reidjax.extras import require
from reidjax.tracking.footage.classes import LABELS, OTHER, PEDESTRIAN
from reidjax.tracking.footage.frames import Footage
from reidjax.tracking.footage.mot import MotRows, is_result, read_rows
from reidjax.tracking.footage.sequence import INFO, open_sequence, read_info
from reidjax.tracking.footage.video import Video
from reidjax.tracking.truth import Truth, checked_truth

DETECTIONS, TRUTH = "det/det.txt", "gt/gt.txt"
_MOT20 = re.compile(r"MOT20(?!\d)", re.IGNORECASE)


@dataclass(frozen=True)
class Camera:
    name: str
    footage: Footage
    detections: MotRows | None
    """None where a detector finds them."""
    truth: Truth | None
    files: Sequence[Path]
    """Whatever was read, and so must not be overwritten."""
    warnings: Sequence[str] = ()


def is_footage(path: Path) -> bool:
    if path.is_dir():
        return any((path / each).exists() for each in (INFO, "img1", DETECTIONS))
    try:
        return path.is_file() and bool(Video(path))
    except UserError:
        return False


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
        cameras.append(_camera(name, path, found, true))
    return cameras


def _camera(name: str, path: Path, found: Path | None, true: Path | None) -> Camera:
    rows, truth = _detections(found) if found else None, read_rows(true) if true else None
    frames = (each.frames if each else np.empty(0, int) for each in (rows, truth[0] if truth else None))
    footage = open_sequence(path, *frames) if path.is_dir() else Video(path)
    if not footage.has_pictures:
        if not found:
            raise UserError(f"{path} has no frames for the detector. Put them in {path / 'img1'}.")
        progress.say(f"{name}: there are no frames in {path / 'img1'}, so only motion is used")
    warnings = []
    if truth and true:
        # Ground truth that cannot be scored is no reason to withhold the tracks.
        try:
            require("trackeval")
            titles = (name, *true.absolute().parts[-3:], read_info(path).name if path.is_dir() else "")
            truth = checked_truth(true, truth, mot20=any(map(_MOT20.search, titles)))
        except UserError as cause:
            truth, warnings = None, [f"it is not scored. {str(cause).rstrip('.')}"]
            progress.say(f"{name}: {warnings[0]}.")
    return Camera(name, footage, rows, truth, [each for each in (path, found, true) if each], warnings)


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
    """A file's boxes of people, each with a score."""
    rows, classes = read_rows(path)
    if len(set(classes.tolist())) > 1 or OTHER in classes:
        # COCO's detectors count from 0, and MOTChallenge from 1. Both put people first.
        person = 0 if 0 in classes else PEDESTRIAN
        rows = rows.take(classes == person)
        progress.say(
            f"{path}: skipped {len(classes) - len(rows.frames):,} boxes whose class is not person. "
            f"That is class {person}, unless a {LABELS} beside the file lists the classes"
        )
    if rows.scores.max(initial=0) > 1:
        progress.say(f"{path} has scores above 1, which all count as certain. Scale them to run from 0 to 1")
    # MOTChallenge writes -1 for what is not known, and some tools 0.
    if (rows.scores == -1).all() or not rows.scores.any():
        return rows._replace(scores=np.ones(len(rows.scores)))
    # In tracks, a box that scores 0 fills a gap. Without an identity it is a weak detection, as in MOT20.
    gaps = (rows.scores == 0) & (rows.identities > 0)
    if gaps.any() and not _is_own_result(path):
        progress.say(
            f"{path}: skipped {gaps.sum():,} boxes that have a track ID and score 0, as filled gaps do"
        )
    return rows._replace(scores=np.nan_to_num(rows.scores)).take(~gaps)


def _is_own_result(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return is_result(file)
