"""Image files that lie inside an ArrayRecord file."""

import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etils import epath

from reidjax.errors import UserError


class Pack:
    """An ArrayRecord file, opened at the first read and shared by all threads."""

    def __init__(self, file: epath.Path, count: int, skipped: Sequence[str] = ()) -> None:
        self.file, self._count, self.skipped = file, count, skipped
        self._reader: Any = None
        self._opening = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process opens the file for itself."""
        return Pack, (self.file, self._count, self.skipped)

    def record(self, row: int) -> bytes:
        try:
            with self._opening:
                if self._reader is None:
                    self._reader = self._open()
            return self._reader.read([row])[0]
        except (OSError, RuntimeError) as error:
            raise UserError(f"Cannot read {self.file}: {error}. Copy or prepare the set again.") from None

    def _open(self) -> Any:
        if "://" not in str(self.file):
            return self._open_local(str(self.file))
        # A bucket answers small random reads slowly. The copy loses its name once it is open, so the system
        # frees its space however the process ends.
        with tempfile.TemporaryDirectory() as folder:
            return self._open_local(str(self.file.copy(Path(folder, "copy"))))

    def _open_local(self, path: str) -> Any:
        from array_record.python.array_record_module import ArrayRecordReader

        reader = ArrayRecordReader(path, "readahead_buffer_size:0", file_reader_buffer_size=4096)
        if not reader.ok():
            # Only closing raises the cause.
            reader.close()
        if reader.num_records() != self._count:
            raise RuntimeError(f"it holds {reader.num_records():,} images, not {self._count:,}")
        return reader


@dataclass(frozen=True, slots=True)
class PackedImage:
    """An image's name, and where its file's bytes are."""

    name: str
    pack: Pack
    row: int
    start: int
    length: int
    digest: int

    def __str__(self) -> str:
        return self.name

    def read(self) -> bytes:
        return self.pack.record(self.row)[self.start : self.start + self.length]


def skipped_when_packed(images: Sequence[object]) -> list[str]:
    """The names of the broken images that `prepare` left out of the split that these are from."""
    return list(images[0].pack.skipped) if images and isinstance(images[0], PackedImage) else []
