"""All that `reidjax track` does: from cameras to files and scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from reidjax import progress
from reidjax.data.records import members
from reidjax.errors import UserError
from reidjax.extras import require
from reidjax.reid.model import ReidModel
from reidjax.tracking import pictures
from reidjax.tracking.association import MIN_SCORE
from reidjax.tracking.cameras import Camera
from reidjax.tracking.detectors import Detector
from reidjax.tracking.following import follow
from reidjax.tracking.footage.mot import MotRows, write_rows
from reidjax.tracking.joining import filled
from reidjax.tracking.linking import link_tracklets
from reidjax.tracking.scoring import score
from reidjax.tracking.tracklets import Tracklets


@dataclass(frozen=True)
class TrackingJob:
    cameras: Sequence[Camera]
    out: Path
    link: bool
    online: bool = False
    video: bool = False
    crops: bool = False
    min_score: float = MIN_SCORE
    link_threshold: float | None = None

    def __post_init__(self) -> None:
        """Refuses now what would otherwise fail after hours."""
        read = {path.resolve() for camera in self.cameras for path in camera.files}
        for camera in self.cameras:
            for path in (self._rows_file(camera), self._video_file(camera)):
                if path.resolve() in read:
                    raise UserError(f"The result {path} would overwrite an input. Choose another --out.")
            for option in ("link", "video", "crops"):
                if getattr(self, option) and not camera.footage.has_pictures:
                    raise UserError(f"{camera.name} has no frames, which --{option} needs.")
        if self.crops and (self.out / "crops").exists():
            raise UserError(f"{self.out / 'crops'} exists already. Remove it, or choose another --out.")
        if self.link_threshold is not None and not 0 < self.link_threshold <= 1:
            raise UserError(f"--link-threshold must lie above 0 and at most at 1, not {self.link_threshold}.")
        if self.video:
            require("av")

    def run(self, model: ReidModel, detect: Detector | None = None) -> dict[str, Any]:
        """Writes the results, and returns what `--json` prints."""
        self.out.mkdir(parents=True, exist_ok=True)
        tracklets = []
        facts: dict[str, dict[str, Any]] = {}
        for camera in self.cameras:
            followed = follow(camera, model, detect, self.min_score)
            for warning in followed.warnings:
                progress.say(f"{camera.name}: {warning}.")
            tracklets.append(followed.recorder.online() if self.online else followed.recorder.joined())
            facts[camera.name] = {"frames": followed.frames, "warnings": followed.warnings}
        tracks = self._tracks(tracklets)
        for camera, rows in zip(self.cameras, tracks, strict=True):
            write_rows(self._rows_file(camera), rows)
            facts[camera.name] |= {"boxes": len(rows.frames), "people": len(np.unique(rows.identities))}
        summary: dict[str, Any] = {"cameras": facts}
        if self.link:
            summary["linked"] = {"people": max(int(rows.identities.max(initial=0)) for rows in tracks)}
        lengths = [facts[camera.name]["frames"] for camera in self.cameras]
        if self.crops:
            with pictures.cropping(self.out / "crops", self.min_score) as crops:
                for camera, length, each in zip(self.cameras, lengths, tracklets, strict=True):
                    crops.add(camera, length, each.rows)
            summary["crops"] = len(crops.rows)
        if self.video:
            for camera, length, rows in zip(self.cameras, lengths, tracks, strict=True):
                pictures.write_video(self._video_file(camera), camera, length, rows)
        self._score(tracks, summary)
        return summary

    def _tracks(self, tracklets: Sequence[Tracklets]) -> list[MotRows]:
        # Gaps are filled before linking, since a person who left the view has no path in it.
        tracks = [
            each.rows if self.online else filled(each.rows, camera.footage.frame_rate)
            for camera, each in zip(self.cameras, tracklets, strict=True)
        ]
        spans = [rows.frames[group[[0, -1]]] for rows in tracks for group in members(rows.identities)]
        if not (self.link and spans):
            return tracks
        features = np.concatenate([each.features for each in tracklets if each.features is not None])
        counts = [rows.identities.max(initial=0) for rows in tracks]
        cameras = np.repeat(np.arange(len(tracks)), counts)
        people = 1 + link_tracklets(features, cameras, spans, self.link_threshold)
        return [
            rows._replace(identities=people[cameras == index][rows.identities - 1])
            for index, rows in enumerate(tracks)
        ]

    def _score(self, tracks: Sequence[MotRows], summary: dict[str, Any]) -> None:
        known = {
            camera.name: (camera.truth, rows)
            for camera, rows in zip(self.cameras, tracks, strict=True)
            if camera.truth
        }
        try:
            for name, pair in known.items():
                summary["cameras"][name] |= score([pair])
        except UserError as missing:
            progress.say(f"The tracks are written, but not scored. {missing}")
            return
        if self.link and len(known) == len(tracks):
            summary["linked"] |= score(list(known.values()), shared_identities=True)

    def _rows_file(self, camera: Camera) -> Path:
        return self.out / f"{camera.name}.txt"

    def _video_file(self, camera: Camera) -> Path:
        return self.out / f"{camera.name}.tracks.mp4"
