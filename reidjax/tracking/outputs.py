"""Where `reidjax track` puts its results, and what it may replace."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from reidjax import files
from reidjax.errors import UserError
from reidjax.extras import require
from reidjax.tracking.answers import Answers
from reidjax.tracking.cameras import ANNOTATED, Camera
from reidjax.tracking.crops import earlier_crops, folder_name
from reidjax.tracking.footage.mot import is_result
from reidjax.tracking.footage.video import is_recording


@dataclass(frozen=True)
class Outputs:
    folder: Path

    @property
    def crops(self) -> Path:
        return self.folder / "crops"

    @property
    def answers(self) -> Answers:
        return Answers(self.folder)

    def rows(self, camera: Camera) -> Path:
        return self.folder / f"{camera.name}.txt"

    def unfinished_rows(self, camera: Camera) -> Path:
        return self.folder / f"{camera.name}.unfinished.txt"

    def video(self, camera: Camera) -> Path:
        return self.folder / f"{camera.name}{ANNOTATED}"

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
        self.answers.check()
        if crops:
            # Crops of other footage may be someone's training set.
            own = {folder_name(camera.name) for camera in cameras}
            if others := {row["camera"] for row in earlier_crops(self.crops)} - own:
                raise UserError(
                    f"{self.crops} exists already, with crops of {min(others)}. "
                    "Remove it, or choose another --out."
                )
