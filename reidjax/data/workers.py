"""Worker processes for decoding: how many pay, and how they start without harm to the user's program."""

import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import resource_tracker
from types import ModuleType

from reidjax.data.memory import processes_here

SHARED_MEMORY = "/dev/shm"
CORES_PER_WORKER, FEWEST_WORKERS, MOST_WORKERS = 2, 4, 16
IMAGES_PER_WORKER = 8_000
"""Workers start anew for each round, which takes about as long as decoding this many crops."""
BUFFERED_STEPS = 2


def worker_count(images: int, step_bytes: int, steps_per_call: int) -> int:
    """For a round in which this process decodes `images`. With 0, threads decode them."""
    # A daemon, such as the worker of a sweep's pool, may have no children.
    if not os.path.isdir(SHARED_MEMORY) or multiprocessing.current_process().daemon:
        return 0
    # Steps come back through shared memory, of which Docker gives 64 MB, and a write past its end is fatal.
    room = shutil.disk_usage(SHARED_MEMORY).free // (2 * processes_here() * step_bytes) - 2 * steps_per_call
    count = min(
        len(os.sched_getaffinity(0)) // (CORES_PER_WORKER * processes_here()),
        images // IMAGES_PER_WORKER,
        room // (2 * BUFFERED_STEPS + 2),
        MOST_WORKERS,
    )
    return count if count >= FEWEST_WORKERS else 0


@contextmanager
def starting_workers() -> Iterator[None]:
    """Processes that start in this block do not run the user's script again, and get no stop signals.

    Python would run `__main__` in each, and so train again in a script without a guard. Ctrl-C and Slurm
    signal every process of a job, and the loop needs its batches until it has saved.
    """
    # Python's resource tracker unblocks the signals when it starts.
    resource_tracker.ensure_running()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def end_with_parent(*_: int) -> None:
    """Runs in each worker, which would otherwise wait for ever on a parent that was killed."""

    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
