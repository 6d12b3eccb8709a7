"""A data set as a user names it."""

from typing import Literal, NamedTuple

from reidjax import progress
from reidjax.data.domains import thinning_remarks
from reidjax.data.readers.layouts import Data, read_dataset
from reidjax.data.records import Dataset, Unsplit
from reidjax.errors import UserError


class DataArgument(NamedTuple):
    """Its path or its records, if either was given, and how its labels are read."""

    path: Data | None
    """Compare it with None: an array has no truth value, and an empty list is a mistake to be named."""
    folders: str | None = None
    pattern: str | None = None
    scored: Literal["test", "all"] | None = None
    """Which images are scored, where scoring is all that the set is read for."""

    def dataset(self, role: str = "") -> Dataset:
        """Reads it, and says what was skipped or decided. `role` is `source` or `target` in a run."""
        assert self.path is not None
        dataset = read_dataset(self.path, self.folders, self.pattern, self.scored == "all")
        unscored = dataset.train.people is not None and not (len(dataset.query) or len(dataset.gallery))
        if self.scored == "test" and unscored:
            cause = (
                "it has too few people to hold any out"
                if isinstance(dataset, Unsplit)
                else "its folder's name or its `split` column marks every image as `train`"
            )
            raise UserError(
                f"{dataset.root} has no test images, since {cause}. Add --score-all to score on them all."
            )
        for remark in dataset.remarks() + (thinning_remarks(dataset.train) if role == "target" else []):
            progress.say(f"{role}: {remark}" if role else remark)
        return dataset
