"""All that `reidjax track` does: from cameras to files and scores."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from reidjax import progress
from reidjax.data.records import members
from reidjax.errors import UserError
from reidjax.reid.model import ReidModel
from reidjax.tracking import pictures
from reidjax.tracking.association import MIN_SCORE
from reidjax.tracking.cameras import Camera
from reidjax.tracking.detectors import Detection
from reidjax.tracking.following import Followed, follow
from reidjax.tracking.footage.mot import MotRows, write_rows
from reidjax.tracking.joining import filled
from reidjax.tracking.linking import link_tracklets
from reidjax.tracking.outputs import Outputs
from reidjax.tracking.scoring import score
from reidjax.tracking.tracklets import Tracklets
from reidjax.tracking.truth import counted, mismatch


@dataclass
class _Tracked:
    """A camera, as far as it was followed."""

    camera: Camera
    followed: Followed
    online: bool

    @cached_property
    def tracklets(self) -> Tracklets:
        return self.followed.recorder.online() if self.online else self.followed.recorder.joined()

    @cached_property
    def tracks(self) -> MotRows:
        # Gaps are filled before linking, since a person who left the view has no path in it.
        rows = self.tracklets.rows
        return rows if self.online else filled(rows, self.camera.footage.frame_rate)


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
        for camera in self.cameras:
            for option in ("link", "video", "crops"):
                if getattr(self, option) and not camera.footage.has_pictures:
                    raise UserError(f"{camera.name} has no frames, which --{option} needs.")
        if self.link_threshold is not None and not 0 < self.link_threshold <= 1:
            raise UserError(f"--link-threshold must lie above 0 and at most at 1, not {self.link_threshold}.")
        self._outputs.check(self.cameras, self.video, self.crops)

    @property
    def _outputs(self) -> Outputs:
        return Outputs(self.out)

    def run(self, model: ReidModel, detection: Detection | None = None) -> dict[str, Any]:
        """Writes the results, and returns what `--json` prints. If it is stopped, tracks so far are kept."""
        self.out.mkdir(parents=True, exist_ok=True)
        # A folder that cannot be written to should fail before the work.
        tempfile.TemporaryFile(dir=self.out).close()
        tracked: list[_Tracked] = []
        try:
            self._follow(model, detection, tracked)
        except BaseException:
            if tracked:
                self._write(tracked)
                progress.say(
                    f"The tracks of {', '.join(each.camera.name for each in tracked)} are kept in {self.out}."
                )
            raise
        tracks = self._write(tracked)
        summary = self._summary(tracked, tracks)
        if self.crops:
            with pictures.cropping(self._outputs.crops, self.min_score) as crops:
                for each in tracked:
                    crops.add(each.camera, each.followed.last, each.tracklets.rows)
            summary["crops"] = len(crops.rows)
        if self.video:
            for each, rows in zip(tracked, tracks, strict=True):
                pictures.write_video(self._outputs.video(each.camera), each.camera, each.followed.last, rows)
        return summary

    def _follow(self, model: ReidModel, detection: Detection | None, tracked: list[_Tracked]) -> None:
        """Adds each camera to `tracked`. One whose input is at fault does not stop the others."""
        mistakes = []
        for camera in self.cameras:
            followed = follow(camera, model, detection, self.min_score)
            if followed.last or not followed.stopped_by:
                tracked.append(_Tracked(camera, followed, self.online))
            for warning in followed.warnings:
                progress.say(f"{camera.name}: {warning}.")
            if isinstance(followed.stopped_by, UserError):
                mistakes.append(str(followed.stopped_by))
            elif followed.stopped_by:
                raise followed.stopped_by
            elif self.link or camera is not self.cameras[-1]:
                # Not yet linked, but safe even if the process is killed.
                write_rows(self._outputs.rows(camera), tracked[-1].tracks)
        if mistakes:
            raise UserError("\n".join(mistakes))

    def _write(self, tracked: Sequence[_Tracked]) -> list[MotRows]:
        tracks = self._linked(tracked) if self.link else [each.tracks for each in tracked]
        for each, rows in zip(tracked, tracks, strict=True):
            path = self._outputs.rows(each.camera)
            if each.followed.stopped_by:
                # A part must not replace an earlier run's whole.
                path = self._outputs.unfinished_rows(each.camera) if path.exists() else path
                progress.say(
                    f"{each.camera.name}: stopped after frame {each.followed.last}, so {path} ends there."
                )
            write_rows(path, rows)
        return tracks

    def _linked(self, tracked: Sequence[_Tracked]) -> list[MotRows]:
        tracks, tracklets = [each.tracks for each in tracked], [each.tracklets for each in tracked]
        spans = [rows.frames[group[[0, -1]]] for rows in tracks for group in members(rows.identities)]
        if not spans:
            return tracks
        features = np.concatenate([each.features for each in tracklets if each.features is not None])
        counts = [rows.identities.max(initial=0) for rows in tracks]
        cameras = np.repeat(np.arange(len(tracks)), counts)
        people = 1 + link_tracklets(features, cameras, spans, self.link_threshold)
        return [
            rows._replace(identities=people[cameras == index][rows.identities - 1])
            for index, rows in enumerate(tracks)
        ]

    def _summary(self, tracked: Sequence[_Tracked], tracks: Sequence[MotRows]) -> dict[str, Any]:
        summary: dict[str, Any] = {"cameras": {}}
        pairs = []
        for each, rows in zip(tracked, tracks, strict=True):
            name, truth, followed = each.camera.name, each.camera.truth, each.followed
            facts: dict[str, Any] = {
                "frames": followed.frames,
                "warnings": [*each.camera.warnings, *followed.warnings],
            }
            summary["cameras"][name] = facts
            facts |= {"boxes": len(rows.frames), "people": len(np.unique(rows.identities))}
            if truth is None:
                continue
            cause = mismatch(truth, min([followed.first, *each.camera.footage.damaged]), followed.last)
            if not cause:
                pairs.append((truth, rows))
                cause = None if counted(truth).any() else "Its ground truth has no person who counts"
            if cause:
                facts["warnings"].append(f"it is not scored. {cause}")
                progress.say(f"{name}: {facts['warnings'][-1]}.")
            else:
                facts |= score([(truth, rows)])
        if self.link:
            summary["linked"] = {"people": max(int(rows.identities.max(initial=0)) for rows in tracks)}
            if len(pairs) == len(tracks) and any(counted(truth).any() for truth, _ in pairs):
                summary["linked"] |= score(pairs, shared_identities=True)
        return summary
