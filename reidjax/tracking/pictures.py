"""One more pass over the footage, once people have their numbers: for crops, and for the annotated video."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from reidjax import progress
from reidjax.tracking.cameras import Camera
from reidjax.tracking.crops import Crops, Numbers, Rows
from reidjax.tracking.following import Followed
from reidjax.tracking.footage.frames import BrokenOff, Frame
from reidjax.tracking.footage.mot import MotRows
from reidjax.tracking.footage.video import recording
from reidjax.tracking.joining import filled
from reidjax.tracking.tracklets import Tracklets


@dataclass
class Tracked:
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


def replay(
    tracked: Tracked, numbers: Numbers, wanted: Mapping[Crops, Rows], video: Path | None = None
) -> dict[tuple[Crops, int], str]:
    """Cuts the wanted rows of the tracklets into each folder of crops, and returns their paths there."""
    camera, rows, paths = tracked.camera, tracked.tracklets.rows, {}
    at_frame = defaultdict(list)
    for crops, chosen in wanted.items():
        for row in chosen.tolist():
            at_frame[int(rows.frames[row])].append((crops, row))
    only, last = (None, tracked.followed.last) if video else (set(at_frame), max(at_frame, default=0))
    with ExitStack() as stack:
        record = stack.enter_context(recording(video, camera.footage.frame_rate)) if video else None
        for frame in _frames(camera, only, last):
            for crops, row in at_frame[frame.number]:
                tracklet, track_id, person = (int(each[rows.identities[row] - 1]) for each in numbers)
                paths[crops, row] = crops.add(camera.name, frame, tracklet, track_id, person, rows.boxes[row])
            if record:
                record(_annotated(frame, tracked.tracks.take(tracked.tracks.at(frame.number)), numbers))
    return paths


def _frames(camera: Camera, only: set[int] | None, last: int) -> Iterator[Frame]:
    """The frames up to `last`. The first pass has already reported where the footage breaks off."""
    title = f"{camera.name}: {'video' if only is None else 'crops'}"
    with progress.bar(title, last, unit="frame") as bar, suppress(BrokenOff):
        done = 0
        for frame in camera.footage.frames(only) if last else ():
            if frame.number <= last:
                yield frame
            if frame.number >= last:
                return
            bar.update(frame.number - done)
            done = frame.number


def _annotated(frame: Frame, shown: MotRows, numbers: Numbers) -> Frame:
    """Each box in its person's own colour, with a tag that hides nothing of them."""
    assert frame.picture is not None
    image = Image.fromarray(frame.picture)
    pen, size = ImageDraw.Draw(image), max(12, image.height // 40)
    font = ImageFont.load_default(size)
    for box, tracklet in zip(shown.boxes.tolist(), shown.identities - 1, strict=True):
        person, track_id = numbers.people[tracklet], numbers.track_ids[tracklet]
        # Steps of the golden angle keep near numbers far apart in hue.
        colour = f"hsv({person * 137.5 % 360}, 70%, 100%)"
        text = str(person) if person == track_id else f"{person} #{track_id}"
        width, height = pen.textlength(text, font) + 6, size + 4
        left, top = _tag_corner(box, width, height, image.size)
        pen.rectangle(box, outline=colour, width=size // 6)
        pen.rectangle((left, top, left + width, top + height), colour)
        pen.text((left + 3, top), text, "black", font)
    return frame._replace(picture=np.asarray(image))


def _tag_corner(
    box: list[float], width: float, height: float, picture: tuple[int, int]
) -> tuple[float, float]:
    """Above the box, or else below or beside it, wherever the picture has room."""
    left, top, right, bottom = box
    flush = max(0, min(left, picture[0] - width))
    if top >= height:
        return flush, top - height
    if bottom + height <= picture[1]:
        return flush, bottom
    return right if right + width <= picture[0] else max(0, left - width), max(0, top)
