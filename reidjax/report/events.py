"""Reads back the scalars that a run logged for TensorBoard."""

import struct
from collections.abc import Iterator

from etils import epath
from tensorboardX.proto.event_pb2 import Event

# A record is its length and a checksum, the event, and another checksum.
HEADER, FOOTER_SIZE = struct.Struct("<Q4x"), 4


def read_scalars(folder: epath.Path) -> dict[str, dict[int, float]]:
    """Each tag's values by step. A resumed run replaces what was logged after its checkpoint."""
    scalars: dict[str, dict[int, float]] = {}
    # Each start of the run wrote one file, named by its time.
    for file in sorted(folder.glob("events.out.tfevents.*")):
        events = [
            event
            for event in _events(file.read_bytes())
            if any(value.HasField("simple_value") for value in event.summary.value)
        ]
        if events:
            scalars = {
                tag: {step: value for step, value in values.items() if step <= events[0].step}
                for tag, values in scalars.items()
            }
        for event in events:
            for value in event.summary.value:
                scalars.setdefault(value.tag, {})[event.step] = value.simple_value
    return scalars


def _events(content: bytes) -> Iterator[Event]:
    """Stops at the half record that a killed run may have left."""
    start = HEADER.size
    while start <= len(content):
        end = start + HEADER.unpack_from(content, start - HEADER.size)[0]
        if end > len(content):
            return
        yield Event.FromString(content[start:end])
        start = end + FOOTER_SIZE + HEADER.size
