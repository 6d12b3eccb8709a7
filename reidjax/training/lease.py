"""A lock for a bucket, which has none: a live run keeps rewriting a file, and a killed one does not."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import filelock
from etils import epath

from reidjax import files
from reidjax.retries import retried

SECONDS = 15.0


@contextmanager
def lease(file: epath.Path) -> Iterator[None]:
    """Raises `filelock.Timeout` if another process holds it."""
    with suppress(FileNotFoundError):
        seen = files.read_bytes(file)
        time.sleep(SECONDS)
        if files.read_bytes(file) != seen:
            raise filelock.Timeout(str(file))
    released = threading.Event()

    def renew() -> None:
        while not released.wait(SECONDS / 3):
            # The errors of a bucket's clients share no base class, and the next renewal tries again.
            with suppress(Exception):
                file.write_text(secrets.token_hex())

    retried(file.write_text)(secrets.token_hex())
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        # A file that is left behind only costs the next run a wait.
        with suppress(Exception):
            retried(file.unlink)(missing_ok=True)
