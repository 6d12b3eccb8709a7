"""Host work spread over the cores, with bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Past this many, threads only queue for the interpreter's lock, and each one holds a block in memory.
WORKERS = min(os.cpu_count() or 1, 8)


def threaded(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int = WORKERS
) -> Iterator[Result]:
    """`map`, in order, on threads. Unlike `Executor.map`, it reads only a few items ahead."""
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def slices(length: int, size: int) -> Iterator[slice]:
    """Cuts `range(length)` into runs of `size`."""
    return (slice(start, min(start + size, length)) for start in range(0, length, size))
