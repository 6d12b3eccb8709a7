"""Writes that leave the whole new file or the old one, never a part."""

import io
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from etils import epath

PathLike = str | os.PathLike[str]


@contextmanager
def writing(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once the block ends without an error."""
    target = epath.Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            if isinstance(file, io.BufferedWriter):
                # Otherwise a power cut could leave the new name on an empty file.
                file.flush()
                os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: PathLike, content: bytes) -> None:
    with writing(path) as file:
        file.write(content)


def write_json(path: PathLike, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2) + "\n").encode())


def read_json(path: PathLike) -> Any:
    return json.loads(epath.Path(path).read_bytes())
