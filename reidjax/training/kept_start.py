"""An unfinished run keeps a starting model that it has downloaded.

After a preemption the hosts are new, and each would fetch the weights again, perhaps at another revision.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from etils import epath

from reidjax import parallel
from reidjax.errors import UserError
from reidjax.files import PathLike
from reidjax.model_folder import Card, read_model
from reidjax.retries import retried
from reidjax.training.stage import Model
from reidjax.training.workdir import Workdir


def is_from_hub(origin: str | None) -> bool:
    return "@" in (origin or "")


def kept_start(workdir: Workdir) -> PathLike | None:
    """The run's starting model if it is in the folder and whole, or else its revision on the hub."""
    if workdir.resumes:
        with suppress(UserError):
            read_model(workdir.start, Card)
            return workdir.start
    return workdir.origin if is_from_hub(workdir.origin) else None


@contextmanager
def keeping_start(workdir: Workdir, downloaded: Model | None) -> Iterator[None]:
    """Around a run, which holds the folder."""
    with parallel.failing_together():
        if parallel.is_primary() and downloaded:
            downloaded.save(workdir.start)
        elif parallel.is_primary() and not workdir.resumes:
            # An earlier try, with other settings, may have left one.
            _remove(workdir.start)
    yield
    if parallel.is_primary():
        _remove(workdir.start)


@retried
def _remove(folder: epath.Path) -> None:
    if folder.exists():
        folder.rmtree()
