"""A data set as a user names it."""

from typing import NamedTuple

from reidjax import progress
from reidjax.data.domains import thinning_remarks
from reidjax.data.readers.layouts import read_dataset
from reidjax.data.records import Dataset
from reidjax.files import PathLike


class DataArgument(NamedTuple):
    """Its path, if one was given, and what its subfolders are."""

    path: PathLike | None
    folders: str | None = None

    def dataset(self, role: str = "") -> Dataset:
        """Reads it, and says what was skipped or decided. `role` is `source` or `target` in a run."""
        assert self.path is not None
        dataset = read_dataset(self.path, self.folders)
        for remark in dataset.remarks() + (thinning_remarks(dataset.train) if role == "target" else []):
            progress.say(f"{role}: {remark}" if role else remark)
        return dataset
