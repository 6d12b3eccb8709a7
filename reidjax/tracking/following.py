"""One pass over a camera's footage: detect, embed and associate."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from reidjax import progress
from reidjax.data.images import decode
from reidjax.errors import UserError
from reidjax.reid.model import ReidModel
from reidjax.tracking.boxes import Detections, Picture, cut_out, usable
from reidjax.tracking.cameras import Camera
from reidjax.tracking.detectors import Detector
from reidjax.tracking.footage.frames import BrokenOff, Frame
from reidjax.tracking.tracklets import Recorder

# Several frames' crops are embedded at once: a call has a fixed cost, and compiles anew for each size.
BATCH = 256


@dataclass
class Followed:
    recorder: Recorder
    frames: int = 0
    warnings: list[str] = field(default_factory=list)


def follow(camera: Camera, model: ReidModel, detect: Detector | None, min_score: float) -> Followed:
    """Tracks to the end of the footage, or to where it breaks off."""
    followed = Followed(Recorder(min_score))
    waiting: list[tuple[int, float, Detections]] = []
    crops: list[Picture] = []

    def flush() -> None:
        features = model.embed(crops) if camera.footage.has_pictures else None
        start = 0
        for number, time, found in waiting:
            run = slice(start, start := start + len(found.boxes))
            followed.recorder.add(number, time, found, None if features is None else features[run])
        waiting.clear()
        crops.clear()

    for frame, found in _detected(camera, detect, min_score, followed):
        if len(crops) + len(found.boxes) > BATCH or len(waiting) == 4 * BATCH:
            flush()
        waiting.append((frame.number, frame.time, found))
        if frame.picture is not None:
            crops += [np.array(decode(crop, model.size)) for crop in cut_out(frame.picture, found.boxes)]
    flush()
    return followed


def _detected(
    camera: Camera, detect: Detector | None, min_score: float, followed: Followed
) -> Iterator[tuple[Frame, Detections]]:
    """Each frame with its usable boxes. What the user should know of them goes into `followed`."""
    rows, unusable, strong, time = camera.detections, 0, False, 0.0
    try:
        with progress.bar(camera.name, camera.footage.length, unit="frame") as bar:
            for frame in camera.footage.frames():
                if rows is None:
                    assert detect is not None and frame.picture is not None
                    boxes, scores = detect([frame.picture])[0]
                else:
                    _, _, boxes, scores = rows.take(rows.at(frame.number))
                kept = usable(boxes, frame.picture)
                unusable += int(np.count_nonzero(~kept))
                strong = strong or bool((scores >= min_score).any())
                followed.frames, time = frame.number, frame.time
                yield frame, Detections(boxes[kept], scores[kept])
                bar.update()
    except BrokenOff as cause:
        if not followed.frames:
            raise UserError(f"{camera.name} has no readable frame: {cause}.") from None
        followed.warnings.append(
            f"it breaks off after frame {followed.frames}, at {time:.1f} s ({cause}). Tracks so far are kept"
        )
    else:
        if rows is not None and rows.frames.max(initial=0) > followed.frames:
            followed.warnings.append(
                f"it ends at frame {followed.frames}, at {time:.1f} s, but its detections go on to frame "
                f"{rows.frames.max()}. It broke off there, or they belong to other footage"
            )
    if unusable:
        followed.warnings.append(f"skipped {unusable:,} boxes that have no size or lie outside the picture")
    if not strong:
        followed.warnings.append(
            f"no detection scores {min_score:g} or more, so no track starts. See --min-score"
        )
