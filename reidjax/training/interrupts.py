"""SIGTERM and Ctrl-C ask the loop to save and stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Interrupted(KeyboardInterrupt):
    """The run was asked to stop, and has saved a checkpoint."""


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """An event that the first signal sets. A second signal takes its usual effect."""
    requested = threading.Event()
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.getsignal(number) or signal.SIG_DFL for number in signals}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def request(*_: object) -> None:
        requested.set()
        restore()

    for number in signals:
        signal.signal(number, request)
    try:
        yield requested
    finally:
        restore()
