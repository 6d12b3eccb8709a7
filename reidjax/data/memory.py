"""How much decoded image data a process may keep in memory."""

import os
import socket
from functools import cache
from pathlib import Path

import psutil

from reidjax.errors import UserError

VARIABLE = "REIDJAX_HOLD_MB"
SHARE = 0.25
"""Of what is free. A run has up to four splits, and the model needs the rest."""


def budget() -> float:
    """The most bytes for one split's pixels. All of a run's hosts must call this."""
    processes = processes_here()
    if (given := os.environ.get(VARIABLE)) is not None:
        if not given.isdecimal():
            raise UserError(f"{VARIABLE} is {given!r}. Set it to a whole number of megabytes, or unset it.")
        return int(given) * 2**20
    limits = [limit / processes - psutil.Process().memory_info().rss for limit in cgroup_limits()]
    return SHARE * min([psutil.virtual_memory().available / processes, *limits])


@cache
def processes_here() -> int:
    """Those of this run. They all ask at once, and so each sees the same memory as free."""
    from reidjax import parallel  # JAX is slow to import, and `inspect` and `prepare` need none.

    return parallel.from_all(socket.gethostname()).count(socket.gethostname())


def cgroup_limits(root: Path = Path("/")) -> list[int]:
    """The limits of this process's control groups and their ancestors, as Docker and Slurm set them."""
    listing, mount = root / "proc/self/cgroup", root / "sys/fs/cgroup"
    files = []
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            own, name = Path(group.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
            files += [mount / controllers / each / name for each in (own, *own.parents)]
    texts = [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
    return [int(text) for text in texts if text != "max"]
