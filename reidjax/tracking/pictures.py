"""A second pass over the footage, once identities are known: the annotated video, and crops to adapt to."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from reidjax import files, progress
from reidjax.data.frames import cut_out
from reidjax.data.readers.manifests import write_manifest
from reidjax.tracking.boxes import crowding, with_square_pixels
from reidjax.tracking.cameras import Camera
from reidjax.tracking.footage.frames import BrokenOff, Frame
from reidjax.tracking.footage.mot import MotRows
from reidjax.tracking.footage.video import recording

# Frames closer than this show the same pose, and boxes that overlap more than this show two people.
CROP_SECONDS, CROP_OVERLAP = 0.5, 0.2


def write_video(path: Path, camera: Camera, last: int, tracks: MotRows) -> None:
    with recording(path, camera.footage.frame_rate) as add:
        for frame in _replayed(camera, last, "video"):
            assert frame.picture is not None
            shown = tracks.take(tracks.at(frame.number))
            add(frame._replace(picture=_numbered_boxes(frame.picture, shown.boxes, shown.identities)))


def _numbered_boxes(picture: np.ndarray, boxes: np.ndarray, identities: np.ndarray) -> np.ndarray:
    """A copy of an RGB picture, with each box (left, top, right, bottom) in its track ID's own colour."""
    image = Image.fromarray(picture)
    pen, size = ImageDraw.Draw(image), max(12, image.height // 40)
    font = ImageFont.load_default(size)
    for box, identity in zip(boxes.tolist(), identities.tolist(), strict=True):
        # Steps of the golden angle keep near IDs far apart in hue.
        colour = f"hsv({identity * 137.5 % 360}, 70%, 100%)"
        corner = max(box[0], 0) + 3, max(box[1], 0)
        left, _, right, bottom = pen.textbbox(corner, str(identity), font)
        pen.rectangle(box, outline=colour, width=size // 6)
        pen.rectangle((left - 3, corner[1], right + 3, bottom + 3), colour)
        pen.text(corner, str(identity), "black", font)
    return np.asarray(image)


class Crops:
    """Crops in a folder per camera, and a manifest of them."""

    def __init__(self, folder: Path, min_score: float) -> None:
        self._folder, self._min_score = folder, min_score
        self._numbers: dict[tuple[str, int], int] = {}
        self.rows: list[tuple[str, str, int, str]] = []

    def add(self, camera: Camera, last: int, tracklets: MotRows) -> None:
        """Tracklets are numbered through all cameras. Links between them are guesses, and are left out."""
        # The manifest is UTF-8, and its reader drops outer spaces and takes a backslash for a slash.
        name = re.sub(r"^\s|\s$|[\\\udc80-\udcff]", lambda odd: f"%{ord(odd[0]) & 255:02X}", camera.name)
        (self._folder / name).mkdir()
        latest: dict[int, float] = {}
        for frame in _replayed(camera, last, "crops"):
            assert frame.picture is not None
            seen = tracklets.take(tracklets.at(frame.number))
            clear = seen.take((crowding(seen.boxes) < CROP_OVERLAP) & (seen.scores >= self._min_score))
            for tracklet, crop in zip(
                clear.identities.tolist(), cut_out(frame.picture, clear.boxes), strict=True
            ):
                if tracklet not in latest or frame.time - latest[tracklet] >= CROP_SECONDS:
                    latest[tracklet] = frame.time
                    number = self._numbers.setdefault((name, tracklet), len(self._numbers) + 1)
                    path = f"{name}/f{frame.number:06d}-t{number:05d}.jpg"
                    Image.fromarray(with_square_pixels(crop, frame.pixel_aspect)).save(
                        self._folder / path, quality=95
                    )
                    self.rows.append((path, name, number, f"{frame.time:.3f}"))


@contextmanager
def cropping(folder: Path, min_score: float) -> Iterator[Crops]:
    """The folder appears once the block ends without an error."""
    with files.new_folder(folder) as partial:
        crops = Crops(partial, min_score)
        yield crops
        write_manifest(partial, ("path", "camera", "tracklet", "time"), crops.rows)


def _replayed(camera: Camera, last: int, title: str) -> Iterator[Frame]:
    """The frames up to `last`. The first pass has already reported where the footage breaks off."""
    with progress.bar(f"{camera.name}: {title}", last, unit="frame") as bar, suppress(BrokenOff):
        for frame in camera.footage.frames():
            if frame.number > last:
                return
            yield frame
            bar.update()
