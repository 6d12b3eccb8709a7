"""Video files in and out, through PyAV."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from reidjax import files, progress
from reidjax.errors import UserError
from reidjax.extras import require
from reidjax.tracking.footage.frames import BrokenOff, Frame

_TICK = Fraction(1, 90_000)


class Video:
    """A video file's frames, upright, at the times that the file gives them."""

    has_pictures = True

    def __init__(self, path: Path) -> None:
        self._av, self._path = require("av"), path
        with self._open() as container:
            if not container.streams.video:
                raise UserError(f"{path} holds no video. Name a video file or a MOTChallenge folder.")
            stream = container.streams.video[0]
            self.frame_rate = float(stream.average_rate or stream.guessed_rate or 25)
            self._seconds = _declared_seconds(stream)
            self.length = stream.frames or round(self._seconds * self.frame_rate)

    def frames(self) -> Iterator[Frame]:
        number, time, first, step = 0, 0.0, None, 1 / self.frame_rate
        with self._open() as container:
            try:
                for number, frame in self._decoded(container):
                    if first is None and frame.time is not None:
                        first = frame.time
                    stamp = None if frame.time is None else frame.time - first
                    # Raw streams have no clock, and a recorder's may jump back.
                    time = stamp if stamp is not None and stamp > time else time + step * (number > 1)
                    shown = float(frame.duration * frame.time_base) if frame.duration else step
                    upright = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                    yield Frame(number, time, upright)
            except self._av.FFmpegError as error:
                raise BrokenOff(error.strerror) from None
        if not number:
            raise BrokenOff("no frame can be decoded")
        # Most containers just end when they are cut short.
        if time + shown + 2 * step < self._seconds - (first or 0):
            raise BrokenOff(f"the file should last {self._seconds:.1f} s")

    def _decoded(self, container: Any) -> Iterator[tuple[int, Any]]:
        """A damaged frame keeps its number, so that later detections stay on their own frames."""
        numbers, damaged = itertools.count(1), 0
        for packet in container.demux(video=0):
            try:
                frames = packet.decode()
            except self._av.InvalidDataError:
                frames, damaged = [], damaged + 1
                next(numbers)
            yield from ((next(numbers), frame) for frame in frames)
        if damaged:
            progress.say(f"{self._path}: skipped {damaged:,} damaged frames")

    def _open(self) -> Any:
        # PyAV 18, the last for Python 3.11, would refuse a file whose tags are not UTF-8.
        lenient = {"metadata_errors": "replace"} if self._av.__version__.startswith("18.") else {}
        try:
            # A playlist could otherwise name addresses on the network.
            return self._av.open(
                str(self._path.absolute()), options={"protocol_whitelist": "file"}, **lenient
            )
        except self._av.FFmpegError as error:
            raise UserError(
                f"Cannot open {self._path} as a video: {error.strerror}. "
                "An MP4 file whose recording was cut short has no index, and must be repaired first."
            ) from None


def _declared_seconds(stream: Any) -> float:
    """The length of the picture by the file's header, or 0. The container's own includes the sound."""
    if stream.duration:
        return float(stream.duration * stream.time_base)
    clock = stream.metadata.get("DURATION", "0").split(":")
    return sum(float(part) * 60**place for place, part in enumerate(reversed(clock)))


@contextmanager
def recording(path: Path, frame_rate: float) -> Iterator[Callable[[np.ndarray, float], None]]:
    """A function that adds a picture, at a time in seconds, to an H.264 file."""
    av = require("av")
    with files.writing(path) as file, av.open(file, "w", format="mp4") as container:
        rate = Fraction(frame_rate).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, {"preset": "veryfast"}, time_base=_TICK)

        def add(picture: np.ndarray, time: float) -> None:
            if not stream.codec_context.is_open:
                # The colour planes have half the size, so the sides must be even.
                stream.height, stream.width = (side + side % 2 for side in picture.shape[:2])
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts, frame.time_base = round(time / _TICK), _TICK
            container.mux(stream.encode(frame))

        yield add
        container.mux(stream.encode())
