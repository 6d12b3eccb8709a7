"""What a run tells its user while it goes: lines on standard error, and TensorBoard scalars."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from etils import epath
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import image, scalar

from reidjax import parallel, progress

FLUSH_SECONDS = 30


class Log:
    """Silent on all hosts but the primary.

    It avoids `SummaryWriter`, whose thread ends on a full disk, after which logging blocks for ever.
    A failed write is left to the next checkpoint, which reports it and stops all hosts together.
    """

    def __init__(self, folder: epath.Path, first_step: int) -> None:
        self._writer = EventsWriter(str(folder / "events")) if parallel.is_primary() else None
        self._flushed = time.monotonic()
        if first_step:
            # Events that a killed run wrote after its last checkpoint are superseded.
            self._write(step=first_step + 1, session_log=SessionLog(status=SessionLog.START))

    def say(self, line: str) -> None:
        if self._writer:
            progress.say(line)

    def scalars(self, group: str, values: Mapping[str, float], step: int) -> None:
        for name, value in values.items():
            self._write(step=step, summary=scalar(f"{group}/{name}", value))

    def picture(self, name: str, pixels: np.ndarray, step: int) -> None:
        self._write(step=step, summary=image(name, pixels, dataformats="HWC"))

    def flush(self) -> None:
        self._flushed = time.monotonic()
        if self._writer:
            with suppress(OSError):
                self._writer.flush()

    def _write(self, **fields: Any) -> None:
        if self._writer:
            with suppress(OSError):
                self._writer.write_event(Event(wall_time=time.time(), **fields))
        if time.monotonic() - self._flushed > FLUSH_SECONDS:
            self.flush()

    def close(self) -> None:
        if self._writer:
            with suppress(OSError):
                self._writer.close()
