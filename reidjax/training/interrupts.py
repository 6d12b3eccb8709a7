"""Ctrl-C, SIGTERM and SIGHUP unwind a command, and ask the loop to save and stop."""

import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager


class Interrupted(KeyboardInterrupt):
    """The run was asked to stop, and has saved a checkpoint."""


def unwinding_on_signals() -> ExitStack:
    """Makes SIGTERM and SIGHUP raise `KeyboardInterrupt`, so that unfinished outputs are removed."""

    def interrupt(*_: object) -> None:
        # `timeout` and a closing terminal signal twice, which must not cut the cleaning up short.
        if not isinstance(sys.exception(), KeyboardInterrupt):
            raise KeyboardInterrupt

    return _handling(_terminations(), interrupt)


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """An event that the first signal sets. A second signal takes its usual effect."""
    requested = threading.Event()

    def request(*_: object) -> None:
        requested.set()
        handlers.close()

    with ExitStack() as handlers:
        handlers.enter_context(_handling([signal.SIGINT, *_terminations()], request))
        yield requested


def _terminations() -> list[signal.Signals]:
    """Windows has no SIGHUP, and under `nohup` it has to stay ignored."""
    hangs_up = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    return [signal.SIGTERM, signal.SIGHUP] if hangs_up else [signal.SIGTERM]


def _handling(signals: Iterable[signal.Signals], handler: Callable[..., None]) -> ExitStack:
    """Sets the handler until the result is closed. Only the main thread may."""
    restore = ExitStack()
    if threading.current_thread() is threading.main_thread():
        for number in signals:
            restore.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
    return restore
