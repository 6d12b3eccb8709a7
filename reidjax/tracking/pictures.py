"""A second pass over the footage, once identities are known: the annotated video, and crops to adapt to."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from PIL import Image

from reidjax import drawing, files, progress
from reidjax.tracking.boxes import crowding, cut_out
from reidjax.tracking.cameras import Camera
from reidjax.tracking.frames import Frame
from reidjax.tracking.mot import Rows
from reidjax.tracking.video import recording

# Frames closer than this show the same pose, and boxes that overlap more than this show two people.
CROP_SECONDS, CROP_OVERLAP = 0.5, 0.2


def write_video(path: Path, camera: Camera, length: int, tracks: Rows) -> None:
    with recording(path, camera.footage.frame_rate) as add:
        for frame in _replayed(camera, length, "video"):
            assert frame.picture is not None
            shown = tracks.take(tracks.at(frame.number))
            add(drawing.numbered_boxes(frame.picture, shown.boxes, shown.identities), frame.time)


class Crops:
    """Crops in a folder per camera, and a manifest of them."""

    def __init__(self, folder: Path, manifest: Any, min_score: float) -> None:
        self._folder, self._manifest, self._min_score = folder, manifest, min_score
        self._numbers: dict[tuple[str, int], int] = {}
        self.count = 0

    def add(self, camera: Camera, length: int, tracklets: Rows) -> None:
        """Tracklets are numbered through all cameras. Links between them are guesses, and are left out."""
        # The name starts the path too, and a spreadsheet would run one that begins like a formula.
        name = re.sub(r"^(?=\W)", "_", camera.name)
        (self._folder / name).mkdir()
        latest: dict[int, float] = {}
        for frame in _replayed(camera, length, "crops"):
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
                    Image.fromarray(crop).save(self._folder / path, quality=95)
                    self._manifest.writerow([path, name, number])
                    self.count += 1


@contextmanager
def cropping(folder: Path, min_score: float) -> Iterator[Crops]:
    """The folder appears once the block ends without an error."""
    with (
        files.new_folder(folder) as partial,
        open(partial / "manifest.csv", "w", newline="", encoding="utf-8") as file,
    ):
        manifest = csv.writer(file)
        manifest.writerow(["path", "camera", "tracklet"])
        yield Crops(partial, manifest, min_score)


def _replayed(camera: Camera, length: int, title: str) -> Iterator[Frame]:
    with progress.bar(f"{camera.name}: {title}", length, unit="frame") as bar:
        for frame in islice(camera.footage.frames(), length):
            yield frame
            bar.update()
