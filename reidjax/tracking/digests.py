"""What tells saved work that its footage or its detector has changed."""

import hashlib
from collections.abc import Iterable
from pathlib import Path


def digest_of(paths: Iterable[Path], *settings: object) -> str:
    """Of the files' contents, wherever they lie, and of how they are used."""
    digest = hashlib.sha256(repr(settings).encode())
    for path in sorted(paths):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
