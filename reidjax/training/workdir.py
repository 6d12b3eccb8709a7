"""A run's work folder, which belongs to one config, one pair of data sets and one process at a time."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import filelock
from etils import epath
from flax.traverse_util import flatten_dict

from reidjax import files, parallel
from reidjax.errors import UserError
from reidjax.training.config import INCIDENTAL, RunSettings


class Workdir:
    def __init__(self, path: files.PathLike, settings: RunSettings) -> None:
        """Refuses a folder that holds another run, or another program's files under our names."""
        self.path = epath.Path(path)
        self.checkpoints, self.model = self.path / "checkpoints", self.path / "model"
        self.metrics, self.report = self.path / "metrics.json", self.path / "report.html"
        self._config, self._data = self.path / "config.json", self.path / "data.json"
        self._settings = settings.model_dump(mode="json")
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"The work folder {path} is a file.")
        if self._holds_a_run():
            self._refuse_changes(self._config, self._settings, "another config")
        elif not self._data.exists():
            for taken in filter(
                lambda each: each.exists(),
                (self._config, self.metrics, self.report, self.model, self.checkpoints),
            ):
                raise UserError(
                    f"{taken} is not from a reidjax run, and would be overwritten. Choose another --workdir."
                )

    @contextmanager
    def claimed(self, fingerprints: dict[str, str | None]) -> Iterator[None]:
        """Holds the folder for a run on the data with these fingerprints."""
        if self._holds_a_run():
            self._refuse_changes(self._data, fingerprints, "other data")
        with ExitStack() as stack:
            if parallel.is_primary():
                self.path.mkdir(parents=True, exist_ok=True)
                if "://" not in str(self.path):
                    # The system frees this lock when its process ends, so a killed run never blocks its restart.
                    try:
                        stack.enter_context(filelock.FileLock(self.path / ".lock", timeout=0))
                    except filelock.Timeout:
                        raise UserError(
                            f"Another run is using {self.path}. Stop it, or choose another --workdir."
                        ) from None
                files.write_json(self._data, fingerprints)
                files.write_json(self._config, self._settings)
            yield

    def _holds_a_run(self) -> bool:
        """A run that failed before its first checkpoint left nothing to protect."""
        return (
            self._data.exists()
            and self._config.exists()
            and (self.checkpoints.exists() or self.model.exists())
        )

    def _refuse_changes(self, file: epath.Path, wanted: dict[str, Any], what: str) -> None:
        stored, asked = flatten_dict(files.read_json(file)), flatten_dict(wanted)
        for key in asked:
            if key[0] not in INCIDENTAL and stored.get(key) != asked[key]:
                raise UserError(
                    f"{self.path} holds a run with {what}: its {'.'.join(key)} is {stored.get(key)}, not {asked[key]}. "
                    "Repeat that run's command to resume it, or choose another --workdir."
                )
