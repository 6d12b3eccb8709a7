"""One pass over a camera's footage: detect, embed and associate."""

from collections.abc import Generator, Iterator, Set
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from reidjax import progress
from reidjax.data.frames import Picture, cut_out, usable
from reidjax.data.images import decode
from reidjax.errors import UserError
from reidjax.reid.embedder import Embedder
from reidjax.tracking.boxes import Detections
from reidjax.tracking.cameras import Camera
from reidjax.tracking.detectors import Detection
from reidjax.tracking.detectors.saved import Coverage, coverage
from reidjax.tracking.footage.frames import BrokenOff, Frame
from reidjax.tracking.footage.mot import MotRows
from reidjax.tracking.tracklets import Recorder

# Several frames' crops are embedded at once: a call has a fixed cost, and compiles anew for each size.
BATCH = 256


@dataclass
class Followed:
    recorder: Recorder
    first: int = 0
    last: int = 0
    """The numbers of the first and the last frame that were reached, or 0."""
    warnings: list[str] = field(default_factory=list)
    stopped_by: BaseException | None = None
    """The interrupt or fault that ended the pass early, for the caller to raise once the tracks are safe."""

    @property
    def frames(self) -> int:
        return self.last and self.last - self.first + 1


def follow(camera: Camera, model: Embedder, detection: Detection | None, min_score: float) -> Followed:
    """Tracks to the end of the footage, to where it breaks off, or until it is stopped."""
    followed = Followed(Recorder(min_score))
    waiting: list[tuple[int, float, Detections, list[Picture]]] = []

    def flush() -> None:
        # Taken out first, so that no frame is recorded twice after an interrupt.
        batch, waiting[:] = waiting[:], []
        crops = [crop for *_, each in batch for crop in each]
        features = model.embed(crops) if camera.footage.has_pictures else None
        start = 0
        for number, time, found, _ in batch:
            run = slice(start, start := start + len(found.boxes))
            followed.recorder.add(number, time, found, None if features is None else features[run])
            followed.first, followed.last = followed.first or number, number

    try:
        try:
            count = 0
            for frame, found in _detected(camera, detection, min_score, followed):
                if count + len(found.boxes) > BATCH or len(waiting) == 4 * BATCH:
                    flush()
                    count = 0
                crops = [] if frame.picture is None else cut_out(frame.picture, found.boxes)
                waiting.append(
                    (frame.number, frame.time, found, [np.array(decode(crop, model.size)) for crop in crops])
                )
                count += len(crops)
        finally:
            flush()
    except (Exception, KeyboardInterrupt) as cause:
        followed.stopped_by = cause
    else:
        followed.last = max([followed.last, *camera.footage.damaged])
    return followed


def _detected(
    camera: Camera, detection: Detection | None, min_score: float, followed: Followed
) -> Iterator[tuple[Frame, Detections]]:
    """Each frame that a detector saw, with its usable boxes. What the user should know goes to `followed`."""
    rows, damaged, warnings = camera.detections, camera.footage.damaged, followed.warnings
    unusable, strong, first, last, time, broken = 0, False, 0, 0, 0.0, None

    def readable() -> Iterator[Frame]:
        nonlocal first, last, time, broken
        try:
            for frame in camera.footage.frames():
                first, last, time = first or frame.number, frame.number, frame.time
                yield frame
        except BrokenOff as cause:
            broken = str(cause)

    covered = Coverage()
    if rows is None:
        assert detection is not None
        pairs = detection.run(camera.name, readable(), camera.footage.frame_rate)
    else:
        covered = coverage(camera.detections_file) if camera.detections_file else covered
        followed.recorder.detected_share = covered.share
        pairs = _given(rows, readable(), covered.skipped)
    with progress.bar(camera.name, camera.footage.length, unit="frame") as bar, closing(pairs):
        reached = 0
        for count, (frame, (boxes, scores)) in enumerate(pairs, 1):
            kept = usable(boxes, frame.picture)
            unusable += int(np.count_nonzero(~kept))
            strong = strong or bool((scores >= min_score).any())
            if rows is None:
                followed.recorder.detected_share = count / (frame.number - first + 1)
            yield frame, Detections(boxes[kept], scores[kept])
            bar.update(frame.number - reached)
            reached = frame.number
    if covered.end and covered.end < last:
        warnings.append(f"its detections end at frame {covered.end} of {last}: the detector was stopped")
    damage = damaged[min(damaged)].rstrip(".") if damaged else None
    if camera.footage.has_pictures and not last:
        raise UserError(f"{camera.name} has no readable frame: {damage or broken}.")
    if broken:
        warnings.append(
            f"it breaks off after frame {last}, at {time:.1f} s ({broken}). Tracks so far are kept"
        )
    elif rows is not None and rows.frames.max(initial=0) > max([last, *damaged]):
        warnings.append(
            f"it ends at frame {last}, at {time:.1f} s, but its detections go on to frame "
            f"{rows.frames.max()}. It broke off there, or they belong to other footage"
        )
    if rows is not None and rows.frames.min(initial=first) < min([first, *damaged]):
        warnings.append(
            f"it starts at frame {first}, so its detections from frame {rows.frames[0]} to there are skipped"
        )
    if damaged:
        warnings.append(
            f"skipped {len(damaged):,} damaged frames, the first at frame {min(damaged)}: {damage}"
        )
    if unusable:
        warnings.append(f"skipped {unusable:,} boxes that have no size or lie outside the picture")
    if not strong:
        warnings.append(f"no detection scores {min_score:g} or more, so no track starts. See --min-score")


def _given(
    rows: MotRows, frames: Iterator[Frame], skipped: Set[int]
) -> Generator[tuple[Frame, Detections], None, None]:
    for frame in frames:
        _, _, boxes, scores = rows.take(rows.at(frame.number))
        if len(boxes) or frame.number not in skipped:
            yield frame, Detections(boxes, scores)
