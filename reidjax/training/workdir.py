"""A run's work folder, which belongs to one config, one pair of data sets and one process at a time."""

import hashlib
import json
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

import filelock
import jax
import PIL
from etils import epath
from flax.traverse_util import flatten_dict, unflatten_dict
from pydantic_core import to_jsonable_python

from reidjax import files, parallel
from reidjax.config_dict import whole
from reidjax.errors import UserError
from reidjax.model_folder import CARD, WEIGHTS
from reidjax.report.page import check_name
from reidjax.retries import retried
from reidjax.settings import build
from reidjax.training.batch_scaling import scaled
from reidjax.training.config import INCIDENTAL, RunSettings
from reidjax.training.lease import lease

VERSION = 2
CODE = f"code_{sys.implementation.cache_tag}"
"""A key of `data.json`. Another version of Python has other bytecode, and so another key."""


class Workdir:
    def __init__(self, path: files.PathLike, settings: RunSettings, chosen: Collection[str] = ()) -> None:
        """Refuses a folder that holds another run, or another program's files under our names.

        `chosen` names the settings that the user has set.
        """
        self.path = epath.Path(path).expanduser()
        self.checkpoints, self.model = self.path / "checkpoints", self.path / "model"
        self.metrics, self.report = self.path / "metrics.json", self.path / "report.html"
        self.scalars, self._lock = self.path / "metrics.jsonl", self.path / ".lock"
        self._config, self._data = self.path / "config.json", self.path / "data.json"
        self.start = self.path / ".start"
        self._remote = "://" in str(self.path)
        if self._remote and not (str(path).startswith("gs://") and find_spec("gcsfs")):
            raise UserError('A work folder is local, or on gs:// after `pip install ".[gcs]"` in a clone.')
        if not self._remote and self.path.exists() and not self.path.is_dir():
            raise UserError(f"The work folder {path} is a file.")
        self.resumes = self._holds_a_run()
        record: Any = files.read_json(self._data) if self.resumes else {"devices": jax.device_count()}
        # A run keeps the batch that it began with, on whatever devices it resumes.
        self._devices = record.get("devices", 1)
        self.origin: str | None = record.get("start")
        self._pillow: str | None = record.get("pillow") if self.resumes else PIL.__version__
        self.settings, self.scaling_notes = scaled(settings, self._devices, chosen)
        if self.resumes:
            self._keep_retuned_settings(settings.RETUNED - set(chosen))
            self._refuse_changes(self._stored_settings(), self._settings, "another config")
        else:
            self._refuse_others_files()
        check_name(str(self.report))

    @contextmanager
    def claimed(self, fingerprints: dict[str, str | None], code: str | None = None) -> Iterator[None]:
        """Holds the folder for a run whose data, starting weights and own code have these fingerprints."""
        for host, start in enumerate(starts := parallel.from_all(str(fingerprints.get("start")))):
            if start != starts[0]:
                raise UserError(
                    f"Host {host} starts from the weights {start}, and host 0 from {starts[0]}. Give all the "
                    "same: --config.model.weights=NAME@COMMIT names one revision on the hub."
                )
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
                    self._claim(stack, fingerprints | {CODE: code})
            yield

    def _claim(self, stack: ExitStack, fingerprints: dict[str, str | None]) -> None:
        retried(self.path.mkdir)(parents=True, exist_ok=True)
        lock = self._lock
        try:
            # The system frees a file lock when its process ends, so a killed run never blocks its restart.
            stack.enter_context(lease(lock) if self._remote else filelock.FileLock(lock, timeout=0))
        except filelock.Timeout:
            raise UserError(
                f"Another run is using {self.path}. Stop it, or choose another --workdir."
            ) from None
        known: dict[str, Any] = {"format_version": VERSION, "devices": self._devices, "pillow": self._pillow}
        if self._holds_a_run():
            self._refuse_changes(self._stored_settings(), self._settings, "another config")
            self._refuse_other_inputs(fingerprints)
            known |= {"format_version": self._version(), "start": self.origin}
        files.write_json(self._data, fingerprints | known)
        files.write_json(self._config, self._settings)

    def _has_our_data(self) -> bool:
        return _has_keys(self._data, "source", "target", "test")

    def _has_our_config(self) -> bool:
        return _has_keys(self._config, "method", "seed", "checkpoint")

    @retried
    def _holds_a_run(self) -> bool:
        """A run that failed before its first checkpoint left nothing to protect."""
        if not (self.checkpoints.exists() or (self.model.exists() and self.metrics.exists())):
            return False
        data, config = self._has_our_data(), self._has_our_config()
        if data != config:
            raise UserError(
                f"{self._config if data else self._data} is missing or damaged, so there is no telling what "
                f"the run in {self.path} was trained with. Restore that file, or choose another --workdir."
            )
        return data

    @retried
    def _refuse_others_files(self) -> None:
        if (self.path / CARD).exists() or (self.path / WEIGHTS).exists():
            raise UserError(
                f"{self.path} is a model's folder. Choose another --workdir; "
                "--config.model.weights starts a run from a model."
            )
        taken = [self.model, self.checkpoints]
        if not self._has_our_data():
            taken += [self._config, self._data, self.metrics, self.scalars, self.start]
            # Our file lock is empty, and taking it would empty any other.
            if not self._remote and self._lock.exists() and self._lock.stat().length:
                taken.append(self._lock)
        elif not self._has_our_config():
            taken.append(self._config)
        for each in filter(lambda each: each.exists(), taken):
            raise UserError(
                f"{each} is not from a reidjax run, and would be overwritten. Choose another --workdir."
            )

    def _refuse_other_inputs(self, fingerprints: dict[str, str | None]) -> None:
        """The same test images with other labels are no other data: the loop scores them again."""
        stored, wanted = files.read_json(self._data), dict(fingerprints)
        for key, what in (("start", "starting weights have"), (CODE, "loss, backbone or method has")):
            # What was not recorded cannot be compared.
            now = wanted.pop(key, None)
            if stored.get(key) not in (None, now):
                raise UserError(
                    f"{self.path} holds a run whose {what} changed since. Choose another --workdir, or, "
                    f"to go on with that run regardless, set {key!r} to null in {self._data}."
                )
        if stored.get("test_images", "unknown") == wanted.pop("test_images"):
            del wanted["test"]
        if self._version() == 1:
            # That version's fingerprints lack the part after a dash, which is of tracklets.
            for each in (stored, wanted):
                each["target"] = each["target"] and each["target"].partition("-")[0]
        cause = ""
        if self._pillow not in (None, PIL.__version__):
            cause = (
                f"\nIf the files are the same, Pillow {PIL.__version__} decodes them differently, which "
                f"changes their order. `pip install pillow=={self._pillow}` lets the run go on."
            )
        self._refuse_changes(stored, wanted, "other data", cause)

    def _version(self) -> int:
        """That of the release which began the run."""
        return files.read_json(self._data).get("format_version", 1)

    def _keep_retuned_settings(self, names: Collection[str]) -> None:
        """The command that began an older run now means other defaults. The run keeps its own."""
        stored, asked = flatten_dict(self._stored_settings()), flatten_dict(self.settings.model_dump())
        if stored["method",] == asked["method",] and self._version() < VERSION:
            kept = {key: value for key, value in stored.items() if ".".join(key) in names}
            self.settings = build(type(self.settings), unflatten_dict(asked | kept))

    @property
    def _settings(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json")

    def _read_config(self) -> dict[str, Any]:
        return {**self.settings.UNSTATED, **files.read_json(self._config)}

    def _stored_settings(self) -> dict[str, Any]:
        """A setting that did not exist when the run began takes its default."""
        return to_jsonable_python(whole(self._read_config(), type(self.settings)).to_dict())

    def _refuse_changes(
        self, found: dict[str, Any], wanted: dict[str, Any], what: str, cause: str = ""
    ) -> None:
        stored, asked = flatten_dict(found), flatten_dict(wanted)
        for key in asked:
            if key[0] not in INCIDENTAL and stored.get(key) != asked[key]:
                raise UserError(
                    f"{self.path} holds a run with {what}: "
                    f"its {'.'.join(key)} is {stored.get(key)}, not {asked[key]}. "
                    f"Repeat that run's command to resume it, or choose another --workdir.{cause}"
                )


def _has_keys(file: epath.Path, *keys: str) -> bool:
    try:
        return files.read_json(file).keys() >= set(keys)
    except (FileNotFoundError, IsADirectoryError, ValueError, AttributeError):
        return False
