"""A run's work folder, which belongs to one config, one pair of data sets and one process at a time."""

import hashlib
import json
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from typing import Any

import filelock
from etils import epath
from flax.traverse_util import flatten_dict

from reidjax import files, parallel
from reidjax.errors import UserError
from reidjax.settings import build
from reidjax.training.config import INCIDENTAL, RunSettings

LEASE_SECONDS = 15.0


class Workdir:
    def __init__(self, path: files.PathLike, settings: RunSettings) -> None:
        """Refuses a folder that holds another run, or another program's files under our names."""
        self.path = epath.Path(path).expanduser()
        self.checkpoints, self.model = self.path / "checkpoints", self.path / "model"
        self.metrics, self.report = self.path / "metrics.json", self.path / "report.html"
        self.scalars = self.path / "metrics.jsonl"
        self._config, self._data = self.path / "config.json", self.path / "data.json"
        self._kind, self._settings = type(settings), settings.model_dump(mode="json")
        self._remote = "://" in str(self.path)
        if self._remote and not (str(path).startswith("gs://") and find_spec("gcsfs")):
            raise UserError('A work folder is local, or on gs:// after `pip install ".[gcs]"` in a clone.')
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"The work folder {path} is a file.")
        if self._holds_a_run():
            self._refuse_changes(self._stored_settings(), self._settings, "another config")
        elif not self._is_ours():
            for taken in filter(
                lambda each: each.exists(),
                (
                    self._config,
                    self._data,
                    self.metrics,
                    self.scalars,
                    self.report,
                    self.model,
                    self.checkpoints,
                ),
            ):
                raise UserError(
                    f"{taken} is not from a reidjax run, and would be overwritten. Choose another --workdir."
                )

    @contextmanager
    def claimed(self, fingerprints: dict[str, str | None]) -> Iterator[None]:
        """Holds the folder for a run on the data with these fingerprints."""
        essential = {name: value for name, value in self._settings.items() if name not in INCIDENTAL}
        digests = parallel.from_all(
            hashlib.sha256(json.dumps([essential, fingerprints]).encode()).hexdigest()
        )
        for host, digest in enumerate(digests):
            if digest != digests[0]:
                raise UserError(f"Host {host} has other settings or data than host 0. Give all the same.")
        with ExitStack() as stack:
            with parallel.failing_together():
                if parallel.is_primary():
                    self._claim(stack, fingerprints)
            yield

    def _claim(self, stack: ExitStack, fingerprints: dict[str, str | None]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        lock = self.path / ".lock"
        try:
            # The system frees a file lock when its process ends, so a killed run never blocks its restart.
            stack.enter_context(_lease(lock) if self._remote else filelock.FileLock(lock, timeout=0))
        except filelock.Timeout:
            raise UserError(
                f"Another run is using {self.path}. Stop it, or choose another --workdir."
            ) from None
        if self._holds_a_run():
            self._refuse_changes(self._stored_settings(), self._settings, "another config")
            self._refuse_changes(files.read_json(self._data), fingerprints, "other data")
        files.write_json(self._data, fingerprints)
        files.write_json(self._config, self._settings)

    def _is_ours(self) -> bool:
        try:
            return set(files.read_json(self._data)) == {"source", "target", "test"}
        except (FileNotFoundError, ValueError, TypeError):
            return False

    def _holds_a_run(self) -> bool:
        """A run that failed before its first checkpoint left nothing to protect."""
        return (
            self._is_ours() and self._config.exists() and (self.checkpoints.exists() or self.model.exists())
        )

    def _stored_settings(self) -> dict[str, Any]:
        """A setting that did not exist when the run began takes its default."""
        stored = files.read_json(self._config)
        # Another method's settings do not fit, and are refused by their first difference.
        with suppress(UserError):
            return build(self._kind, stored).model_dump(mode="json")
        return stored

    def _refuse_changes(self, found: dict[str, Any], wanted: dict[str, Any], what: str) -> None:
        stored, asked = flatten_dict(found), flatten_dict(wanted)
        for key in asked:
            if key[0] not in INCIDENTAL and stored.get(key) != asked[key]:
                raise UserError(
                    f"{self.path} holds a run with {what}: "
                    f"its {'.'.join(key)} is {stored.get(key)}, not {asked[key]}. "
                    "Repeat that run's command to resume it, or choose another --workdir."
                )


@contextmanager
def _lease(file: epath.Path) -> Iterator[None]:
    """A bucket has no locks. A live run keeps rewriting this file, and a killed one does not."""
    with suppress(FileNotFoundError):
        seen = file.read_text()
        time.sleep(LEASE_SECONDS)
        if file.read_text() != seen:
            raise filelock.Timeout(str(file))
    released = threading.Event()

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 3):
            with suppress(OSError):
                file.write_text(secrets.token_hex())

    file.write_text(secrets.token_hex())
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        file.unlink(missing_ok=True)
