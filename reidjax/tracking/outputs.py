"""Where `reidjax track` puts its results, and what it may replace."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from reidjax import files
from reidjax.errors import UserError
from reidjax.extras import require
from reidjax.tracking.cameras import Camera
from reidjax.tracking.footage.mot import is_result
from reidjax.tracking.footage.video import is_recording


@dataclass(frozen=True)
class Outputs:
    folder: Path

    @property
    def crops(self) -> Path:
        return self.folder / "crops"

    def rows(self, camera: Camera) -> Path:
        return self.folder / f"{camera.name}.txt"

    def unfinished_rows(self, camera: Camera) -> Path:
        return self.folder / f"{camera.name}.unfinished.txt"

    def video(self, camera: Camera) -> Path:
        return self.folder / f"{camera.name}.tracks.mp4"

    def check(self, cameras: Sequence[Camera], video: bool, crops: bool) -> None:
        """Refuses to replace anything but an earlier result, which is known by its contents."""
        written: dict[Path, Callable[[IO[bytes]], bool]] = {}
        for camera in cameras:
            written[self.rows(camera)] = is_result
            if self.rows(camera).exists():
                written[self.unfinished_rows(camera)] = is_result
            if video:
                require("av")
                written[self.video(camera)] = is_recording
        read = {os.path.realpath(path) for camera in cameras for path in camera.files}
        for path, is_own in written.items():
            if os.path.realpath(path) in read:
                raise UserError(f"The result {path} would overwrite an input. Choose another --out.")
            files.check_replaceable(path, "a tracking result", is_own)
        if crops and os.path.lexists(self.crops):
            raise UserError(f"{self.crops} exists already. Remove it, or choose another --out.")
