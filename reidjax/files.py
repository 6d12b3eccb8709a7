"""Writes that leave the whole new file or the old one, never a part."""

import io
import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from etils import epath

from reidjax.errors import UserError

PathLike = str | os.PathLike[str]


@contextmanager
def writing(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once the block ends without an error."""
    target = epath.Path(path).expanduser()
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


@contextmanager
def new_folder(path: PathLike) -> Iterator[Path]:
    """A local folder that appears at `path`, which is new or empty, once the block ends without an error."""
    target = Path(path).expanduser().resolve()
    if "://" in str(path) or (target.exists() and (not target.is_dir() or any(target.iterdir()))):
        raise UserError(f"{path} is in use. Name a new or empty folder on this machine.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", target.parent) as scratch:
        partial = Path(scratch, target.name)
        partial.mkdir()
        yield partial
        partial.rename(target)


def write_bytes(path: PathLike, content: bytes) -> None:
    with writing(path) as file:
        file.write(content)


def write_json(path: PathLike, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2) + "\n").encode())


def read_json(path: PathLike) -> Any:
    return json.loads(epath.Path(path).read_bytes())
