"""Video files in and out, through PyAV."""

import itertools
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import numpy as np

from reidjax import files, progress
from reidjax.errors import UserError
from reidjax.extras import require
from reidjax.tracking.footage.frames import USUAL_FRAME_RATE, BrokenOff, Frame

_TICK = Fraction(1, 90_000)
# x264 lists its settings in the first packet, and this one belongs to the preset veryfast.
_VERYFAST = b" subme=2 "


class Video:
    """A video file's frames, upright, at the times that the file gives them."""

    has_pictures = True

    def __init__(self, path: Path) -> None:
        self._av, self._path = require("av"), path
        self.damaged: dict[int, str] = {}
        with self._open() as container:
            if not container.streams.video:
                raise UserError(f"{path} holds no video. Name a video file or a folder of frames.")
            stream = container.streams.video[0]
            # FFmpeg gives any raw stream an average of 25. Its true rate is in the codec's own header.
            raw = container.format.flags & self._av.format.Flags.no_timestamps.value
            rate = stream.codec_context.framerate if raw else stream.average_rate or stream.guessed_rate
            self.frame_rate = float(rate or USUAL_FRAME_RATE)
            if not rate:
                progress.say(
                    f"{path} states no frame rate, so it is taken as {self.frame_rate:g}. "
                    "To set another: ffmpeg -r RATE -i FILE -c copy FILE.mp4"
                )
            self._pixel_aspect = Fraction(stream.sample_aspect_ratio or 1)
            self._seconds = _declared_seconds(stream)
            self.length = stream.frames or round(self._seconds * self.frame_rate)

    def files(self) -> list[Path]:
        return [self._path]

    def frames(self, only: Container[int] | None = None) -> Iterator[Frame]:
        number, before, time, first, step = 0, 0, 0.0, None, 1 / self.frame_rate
        with self._open() as container:
            try:
                for number, frame in self._decoded(container):
                    if not before:
                        turn = _display_matrix(frame)
                    if first is None and frame.time is not None:
                        first = frame.time
                    stamp = None if frame.time is None else frame.time - first
                    # Raw streams have no clock, and a recorder's may jump back.
                    counted = time + step * (number - before) if before else 0.0
                    time, before = stamp if stamp is not None and stamp > time else counted, number
                    shown = float(frame.duration * frame.time_base) if frame.duration else step
                    if only is None or number in only:
                        yield Frame(number, time, *_upright(frame, turn, self._pixel_aspect))
            except self._av.FFmpegError as error:
                raise BrokenOff(error.strerror) from None
        if not number:
            raise BrokenOff("no frame can be decoded")
        # Most containers just end when they are cut short.
        if time + shown + 2 * step < self._seconds - (first or 0):
            raise BrokenOff(f"the file should last {self._seconds:.1f} s")

    def _decoded(self, container: Any) -> Iterator[tuple[int, Any]]:
        """A damaged frame keeps its number, so that later detections stay on their own frames."""
        numbers = itertools.count(1)
        for packet in container.demux(video=0):
            try:
                frames = packet.decode()
            except self._av.FFmpegError as error:
                frames = []
                self.damaged[next(numbers)] = error.strerror
            yield from ((next(numbers), frame) for frame in frames)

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


def _display_matrix(frame: Any) -> list[int]:
    """The a, b, c and d that take (x, y) to (ax + cy, bx + dy). An angle alone cannot describe a mirror."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return [1, 0, 0, 1] if matrix is None else np.frombuffer(matrix, np.int32)[[0, 1, 3, 4]].tolist()


def _upright(frame: Any, turn: list[int], pixel_aspect: Fraction) -> tuple[np.ndarray, Fraction]:
    """The picture as a player turns and mirrors it, and the shape that its pixels then have."""
    picture, (a, b, c, d) = frame.to_ndarray(format="rgb24"), turn
    if abs(b) > abs(a):
        picture, pixel_aspect, a, d = picture.swapaxes(0, 1), 1 / pixel_aspect, c, b
    return picture[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1], pixel_aspect


def _declared_seconds(stream: Any) -> float:
    """The length of the picture by the file's header, or 0. The container's own includes the sound."""
    if stream.duration:
        return float(stream.duration * stream.time_base)
    clock = stream.metadata.get("DURATION", "0").split(":")
    return sum(float(part) * 60**place for place, part in enumerate(reversed(clock)))


def is_recording(file: IO[bytes]) -> bool:
    """Whether a file has the one stream, the clock and the encoder's settings that `recording` gives it."""
    with require("av").open(file, "r", format="mp4") as container:
        clocks = [stream.time_base for stream in container.streams]
        return clocks == [_TICK] and _VERYFAST in bytes(next(container.demux()))


@contextmanager
def recording(path: Path, frame_rate: float) -> Iterator[Callable[[Frame], None]]:
    """A function that adds a frame, at its time, to an H.264 file."""
    av = require("av")
    with files.writing(path) as file, av.open(file, "w", format="mp4") as container:
        rate = Fraction(frame_rate).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, {"preset": "veryfast"}, time_base=_TICK)

        def add(shown: Frame) -> None:
            _, time, picture, pixel_aspect = shown
            assert picture is not None
            if not stream.codec_context.is_open:
                # The colour planes have half the size, so the sides must be even.
                stream.height, stream.width = (side + side % 2 for side in picture.shape[:2])
                stream.codec_context.sample_aspect_ratio = pixel_aspect
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts, frame.time_base = round(time / _TICK), _TICK
            container.mux(stream.encode(frame))

        yield add
        container.mux(stream.encode())
