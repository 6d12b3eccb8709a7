"""Which boxes of a camera's tracklets are worth a crop, and the folder that holds the crops."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from PIL import Image

from reidjax import files
from reidjax.data.frames import cut_out
from reidjax.data.readers.manifests import MANIFEST_NAMES, TRACKED_COLUMNS, read_table, write_manifest
from reidjax.data.records import few_frames, members
from reidjax.errors import UserError
from reidjax.tracking.boxes import crowding, with_square_pixels
from reidjax.tracking.footage.frames import Frame
from reidjax.tracking.tracklets import Tracklets

# Frames closer than this show the same pose, and boxes that overlap more than this show two people.
CROP_SECONDS, CROP_OVERLAP = 0.5, 0.2
MANIFEST = MANIFEST_NAMES[0]
COLUMNS = ("path", "camera", "tracklet", "time", *TRACKED_COLUMNS)
_PATH = re.compile(r"(\./)?[^./][^/]*/f\d+-t\d+\.jpg")

Rows = Int[np.ndarray, " chosen"]


class Numbers(NamedTuple):
    """What each of a camera's tracklets is called in the results."""

    tracklets: Int[np.ndarray, " tracklets"]
    """Counted through all cameras."""
    track_ids: Int[np.ndarray, " tracklets"]
    """As in the camera's MOTChallenge rows."""
    people: Int[np.ndarray, " tracklets"]


class Choice:
    """Chooses among the rows of a camera's tracklets."""

    def __init__(self, tracklets: Tracklets, min_score: float) -> None:
        rows = self._rows = tracklets.rows
        self._times, self._groups = tracklets.times, members(rows.identities)
        overlaps = np.concatenate([[], *(crowding(rows.boxes[frame]) for frame in members(rows.frames))])
        self._clear = (overlaps < CROP_OVERLAP) & (rows.scores >= min_score)
        self._clarity: Float[np.ndarray, " n"] = rows.scores.clip(0, 1) * (1 - overlaps)

    def spaced(self) -> Rows:
        """All clear boxes that show another pose than the one before."""
        chosen, latest = [], dict[int, float]()
        for row in np.flatnonzero(self._clear):
            if self._times[row] - latest.get(self._rows.identities[row], -np.inf) >= CROP_SECONDS:
                latest[self._rows.identities[row]] = self._times[row]
                chosen.append(row)
        return np.array(chosen, int)

    def few(self) -> Rows:
        """A few evenly spread clear boxes of each tracklet, or else its clearest."""
        chosen = [np.empty(0, int)]
        for group in self._groups:
            clear = group[self._clear[group]]
            chosen.append(few_frames(clear) if len(clear) else self._best(group))
        return np.unique(np.concatenate(chosen))

    def best(self, among: Rows) -> Rows:
        """The clearest and largest of each tracklet's."""
        groups = members(self._rows.identities[among])
        return np.array([self._best(among[group])[0] for group in groups], int)

    def _best(self, rows: Rows) -> Rows:
        boxes = self._rows.boxes[rows]
        return rows[[np.argmax(self._clarity[rows] * np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1)))]]


def folder_name(camera: str) -> str:
    """The manifest is UTF-8, and its reader drops outer spaces and takes a backslash for a slash."""
    return re.sub(r"^[\s.]|\s$|[\\\udc80-\udcff]", lambda odd: f"%{ord(odd[0]) & 255:02X}", camera)


class Crops:
    """Crops in a folder per camera, and the rows of their manifest."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.rows: list[tuple[object, ...]] = []

    def add(
        self, camera: str, frame: Frame, tracklet: int, track_id: int, person: int, box: np.ndarray
    ) -> str:
        """Returns the crop's path within the folder."""
        assert frame.picture is not None
        name = folder_name(camera)
        path = f"{name}/f{frame.number:06d}-t{tracklet:05d}.jpg"
        (self._folder / name).mkdir(exist_ok=True)
        [crop] = cut_out(frame.picture, box[None])
        Image.fromarray(with_square_pixels(crop, frame.pixel_aspect)).save(self._folder / path, quality=95)
        place = (f"{side:.2f}" for side in (*box[:2], *(box[2:] - box[:2])))
        self.rows.append((path, name, tracklet, f"{frame.time:.3f}", frame.number, track_id, person, *place))
        return path


def earlier_crops(folder: Path) -> list[dict[str, str]]:
    """The manifest's rows. Refuses a folder that holds anything, but no manifest as `cropping` writes it."""
    if files.is_unused(folder) and (folder.exists() or not folder.is_symlink()):
        return []
    with suppress(UserError):
        if (folder / MANIFEST).is_file():
            with (folder / MANIFEST).open("rb") as file:
                ours = file.readline(200).strip() == ",".join(COLUMNS).encode()
            rows = read_table(folder / MANIFEST, "path")
            if ours and all(_PATH.fullmatch(row.get("path", "")) for row in rows):
                return rows
    raise UserError(
        f"{folder} exists already, and is not as `track` left it. Remove it, or choose another --out."
    )


@contextmanager
def cropping(folder: Path) -> Iterator[Crops]:
    """Once the block ends without an error, its crops replace the earlier ones, and no other file."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(files.PARTIAL, ".", folder) as partial:
        crops = Crops(Path(partial))
        yield crops
        earlier = [folder / row["path"] for row in earlier_crops(folder)]
        for file in earlier:
            file.unlink(missing_ok=True)
        for camera in {file.parent for file in earlier}:
            with suppress(OSError):
                camera.rmdir()
        # First, so that a run that is killed here leaves no crop unlisted.
        write_manifest(folder, COLUMNS, crops.rows)
        for path in (str(row[0]) for row in crops.rows):
            (folder / path).parent.mkdir(exist_ok=True)
            os.replace(Path(partial, path), folder / path)
