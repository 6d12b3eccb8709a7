"""What a run records as it goes: scalars for TensorBoard, and as JSON Lines for the report."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pydantic
from etils import epath
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import image, scalar

from reidjax import files, parallel
from reidjax.retries import retried

FLUSH_SECONDS = 30
_RECORD = pydantic.TypeAdapter(dict[str, int | float])


class Log:
    """Silent on all hosts but the primary.

    It avoids `SummaryWriter`, whose thread ends on a full disk, after which logging blocks for ever.
    No failed write ends the run. A full disk is left to the next checkpoint, which stops all hosts together.
    """

    def __init__(self, file: epath.Path, first_step: int) -> None:
        prefix, suffix = str(file.parent / "events"), f".{first_step:08d}"
        self._writer = retried(EventsWriter)(prefix, suffix) if parallel.is_primary() else None
        self._flushed = time.monotonic()
        # What a killed run wrote after its last checkpoint is superseded.
        kept = (record for record in _records(file) if record["step"] <= first_step)
        self._file, self._lines = file, list(map(json.dumps, kept)) if first_step and self._writer else []
        self._write(step=first_step and first_step + 1, session_log=SessionLog(status=SessionLog.START))

    def scalars(self, group: str, values: Mapping[str, float], step: int) -> None:
        if self._writer:
            self._lines.append(
                json.dumps({"step": step} | {f"{group}/{name}": values[name] for name in values})
            )
        for name, value in values.items():
            self._write(step=step, summary=scalar(f"{group}/{name}", value))

    def forget(self, group: str) -> None:
        """Drops a group's scalars from the JSON Lines. TensorBoard's events cannot be taken back."""
        self._lines = [
            line for line in self._lines if not any(tag.startswith(f"{group}/") for tag in json.loads(line))
        ]

    def picture(self, name: str, pixels: np.ndarray, step: int) -> None:
        self._write(step=step, summary=image(name, pixels, dataformats="HWC"))

    def flush(self, retry: bool = True) -> None:
        for write in (self._writer.flush, self._write_lines) if self._writer else ():
            # The errors of a bucket's clients share no base class.
            with suppress(Exception):
                (retried(write) if retry else write)()
        self._flushed = time.monotonic()

    def _write_lines(self) -> None:
        # Whole each time, since a bucket cannot append.
        with files.writing(self._file) as file:
            file.write("".join(f"{line}\n" for line in self._lines).encode())

    def _write(self, **fields: Any) -> None:
        if self._writer:
            with suppress(OSError):
                self._writer.write_event(Event(wall_time=time.time(), **fields))
        if time.monotonic() - self._flushed > FLUSH_SECONDS:
            # The next flush makes up for this one, and no step should wait for it.
            self.flush(retry=False)

    def close(self) -> None:
        self.flush()
        if self._writer:
            with suppress(Exception):
                self._writer.close()


def read_scalars(file: epath.Path) -> dict[str, dict[int, float]]:
    """Each tag's values by step."""
    scalars: dict[str, dict[int, float]] = {}
    for record in _records(file):
        step = record.pop("step")
        for tag, value in record.items():
            scalars.setdefault(tag, {})[step] = value
    return scalars


@retried
def _records(file: epath.Path) -> list[dict[str, Any]]:
    """A damaged line costs a point of a curve, and so is no reason to stop a run."""
    records = []
    for line in file.read_bytes().splitlines() if file.exists() else []:
        with suppress(ValueError):
            records.append(_RECORD.validate_python(json.loads(line), strict=True))
    return [record for record in records if "step" in record]
