"""Checkpoints, by Orbax's `CheckpointManager`: a model, one replica's state and the run's position."""

import logging
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from reidjax import files, parallel, progress
from reidjax.errors import Unavailable, UserError, first_line, is_transient
from reidjax.model_folder import Card, read_model
from reidjax.retries import retried
from reidjax.training import checksums
from reidjax.training.stage import Model
from reidjax.training.state import StageState, Tree

POSITION = "position.json"


@dataclass
class Position:
    """Where a run stands. `step` counts within the round, and is 0 only between stages."""

    stage: int = 0
    round: int = 0
    step: int = 0
    total_steps: int = 0
    skipped_steps: int = 0
    seconds: float = 0.0
    scores: dict[str, Any] = field(default_factory=dict)
    scored_on: str | None = None
    """The fingerprint of the test labels that gave `scores`."""
    rounds: list[dict[str, Any]] = field(default_factory=list)


class Snapshot(NamedTuple):
    """What a checkpoint within a stage holds besides the model."""

    state: StageState
    good: Tree
    """The variables of the last model that a round could begin from."""


class Checkpoints:
    """The primary host writes in the background. All hosts read, and must call each method together."""

    def __init__(self, folder: epath.Path, keep: int) -> None:
        # Orbax refuses a relative path, and `resolve` would make a local one of gs://.
        self._folder, self._keep = folder if "://" in str(folder) else folder.resolve(), keep
        self._damaged: set[int] = set()
        self._writing: ocp.args.Composite | None = None
        self._started = False
        _silence_abandoned_writes()
        with parallel.failing_together():
            self._open()

    @retried
    def _open(self) -> None:
        logging.getLogger("absl").addFilter(_is_not_orbax)
        handler, self._retention = _ModelHandler(), _Retention(self._keep)
        options = ocp.CheckpointManagerOptions(
            step_format_fixed_length=8,
            preservation_policy=self._retention,
            create=False,
            lightweight_initialize=True,
            save_root_metadata=False,
            multiprocessing_options=_alone(),
            async_options=ocp.AsyncOptions(
                post_finalization_callback=handler.seal, create_directories_asynchronously=False
            ),
            # A disk is written as a bucket is, in place. Version 1's steps have no commit file.
            atomicity_options=ocp.options.AtomicityOptions(
                ocp.options.AtomicityMode.COMMIT_FILE, allow_legacy_atomic_rename=True
            ),
        )
        handlers = {"model": handler, "state": _state_handler()}
        self._manager = ocp.CheckpointManager(self._folder, options=options, item_handlers=handlers)
        steps = self._manager.all_steps()
        # These were cut short, while being written or deleted.
        self._damaged |= {step for step in steps if not (self._path(step) / POSITION).exists()}
        self._retention.ends = {step for step in self._whole() if _ends_a_stage(self._path(step))}

    def latest(self) -> tuple[epath.Path, Position] | None:
        """The newest checkpoint that is whole on every host."""
        while True:
            step = max(self._whole(), default=None)
            if len(set(parallel.from_all(str(step)))) > 1:
                raise UserError(
                    f"The hosts see different checkpoints in {self._folder}. "
                    "Give them a work folder that they all share, such as one on gs://."
                )
            if step is None:
                return None
            if position := _verified(self._path(step)):
                return self._path(step), position
            self._damaged.add(step)

    def stage_ends(self) -> dict[int, epath.Path]:
        """The whole checkpoint at the end of each finished stage, by that stage's index."""
        ends = (self._path(step) for step in self._whole() if step in self._retention.ends)
        return {position.stage - 1: each for each in ends if (position := _verified(each))}

    def amend(self, checkpoint: epath.Path, position: Position) -> None:
        """Replaces a whole checkpoint's position."""
        with parallel.failing_together():
            if parallel.is_primary():
                _, digests = checksums.unsealed(files.read_json(checkpoint / POSITION))
                files.write_json(checkpoint / POSITION, checksums.sealed(asdict(position), digests))

    def save(self, position: Position, model: Model, snapshot: Snapshot | None = None) -> None:
        """Between stages the model is all there is. Within one, `snapshot` holds the rest."""
        with parallel.failing_together():
            self.wait()
        if not parallel.is_primary():
            return
        items: dict[str, Any] = {"model": _ModelSave(model, asdict(position))}
        if snapshot is not None:
            leaves = jax.tree.leaves_with_path(jax.device_get(_without_host(snapshot)))
            arrays = {_stored_name(path): np.asarray(leaf) for path, leaf in leaves}
            items["state"] = ocp.args.PyTreeSave({"arrays": arrays, "plan": snapshot.state.host})
        self._writing = ocp.args.Composite(**items)
        # The other hosts have gone on, so a failure is left to `wait`, which starts the write again.
        with suppress(Exception):
            self._start(self._writing)

    def wait(self) -> None:
        """Returns once the last checkpoint is whole, or raises why it is not."""
        try:
            if self._writing is not None:
                self._finish(self._writing)
        except Unavailable:
            raise
        except Exception as error:
            raise UserError(
                f"Cannot write a checkpoint in {self._folder}: {_cause(error)}. The earlier ones are whole: "
                "see to the disk, then repeat the command to resume."
            ) from None
        finally:
            self._writing = None

    def close(self) -> None:
        """Lets a checkpoint under way finish, even if the run has failed."""
        with suppress(Exception):
            self._manager.close()
        logging.getLogger("absl").removeFilter(_is_not_orbax)

    @retried
    def restore(self, checkpoint: epath.Path, template: Snapshot) -> Snapshot:
        """The saved arrays, in the structure of `template`, which gives the constants that it lacks."""
        stored = jax.tree.map(np.asarray, _read_state(checkpoint))

        def saved(path: tuple[Any, ...], first: Any) -> np.ndarray:
            arrays, name = stored["arrays"], _stored_name(path)
            return (
                arrays.get(name, first)
                if jax.tree_util.keystr(path).startswith(".state.constants")
                else arrays[name]
            )

        state, good = jax.tree.map_with_path(saved, _without_host(template))
        return Snapshot(state._replace(host=stored["plan"]), good)

    def _path(self, step: int) -> epath.Path:
        return self._folder / f"{step:08d}"

    def _whole(self) -> list[int]:
        return [step for step in self._manager.all_steps() if step not in self._damaged]

    def _start(self, items: ocp.args.Composite) -> None:
        step = items["model"].position["total_steps"]
        # A stage that ends early does so at a step that may have been saved within it.
        for superseded in (self._damaged | {step}).intersection(self._manager.all_steps()):
            self._manager.delete(superseded)
        self._retention.ends -= self._damaged
        self._damaged.clear()
        if "state" not in items:
            self._retention.ends.add(step)
        self._manager.save(step, args=items, force=True)
        self._started = True

    @retried
    def _finish(self, items: ocp.args.Composite) -> None:
        if not self._started:
            # A new manager sees what the failed write has left.
            self.close()
            self._open()
            self._start(items)
        self._started = False
        self._manager.wait_until_finished()


@dataclass
class _Retention(ocp.checkpoint_managers.PreservationPolicy):
    """Keeps the end of each stage, and the last few of the others."""

    keep: int
    ends: set[int] = field(default_factory=set)

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        within = [each.step for each in checkpoints if each.step not in self.ends]
        return [each.step not in within[: -self.keep] for each in checkpoints]


class _ModelHandler(ocp.CheckpointHandler):
    """Writes `model/` in reidjax's own format, so that a checkpoint serves as a MODEL."""

    def save(self, directory: epath.Path, args: "_ModelSave") -> None:
        """Steps wait for this, so the writing is left to `finalize`, which Orbax calls in the background."""
        self._checkpoint, self._args = directory.parent, args

    def finalize(self, directory: epath.Path) -> None:
        self._args.model.save(directory)

    def restore(self, directory: epath.Path, args: None = None) -> Tree:
        return read_model(directory, Card)[1]

    def seal(self) -> None:
        """Adds the position and the checksums, once all items are final and before Orbax commits them."""
        digests = checksums.of_subfolders(self._checkpoint)
        files.write_json(self._checkpoint / POSITION, checksums.sealed(self._args.position, digests))


@ocp.args.register_with_handler(_ModelHandler, for_save=True, for_restore=True)
@dataclass
class _ModelSave(ocp.args.CheckpointArgs):
    model: Model
    position: dict[str, Any]


def _ends_a_stage(checkpoint: epath.Path) -> bool:
    """By its position, since one that was killed while being deleted may have lost its state."""
    try:
        return files.read_json(checkpoint / POSITION)["step"] == 0
    except (ValueError, KeyError, TypeError):
        return not (checkpoint / "state").exists()


def _verified(checkpoint: epath.Path) -> Position | None:
    """The checkpoint's position, unless any host finds it damaged. All hosts must call this."""
    position, damage = None, ""
    with parallel.failing_together():
        try:
            position = _read_whole(checkpoint)
        except Exception as error:  # Orbax has no error of its own for damage.
            # Here the checkpoint may well be whole, and one that is called damaged gets deleted.
            if isinstance(error, PermissionError) or is_transient(error):
                raise
            damage = _cause(error)
    if damage := max(parallel.from_all(damage)):
        progress.say(f"skipping the damaged checkpoint {checkpoint}: {damage}")
        return None
    return position


@retried
def _read_whole(checkpoint: epath.Path) -> Position:
    values, digests = checksums.unsealed(files.read_json(checkpoint / POSITION))
    position = Position(**values)
    if position.total_steps != int(checkpoint.name):
        raise ValueError("its position is that of another step")
    checksums.verify(checkpoint, digests)
    if not digests:
        # Without checksums, reading it all is the only test.
        read_model(checkpoint, Card)
        if position.step:
            _read_state(checkpoint)
    return position


def _cause(error: BaseException) -> str:
    """A line for the user. Orbax buries the system's error in a page of its own."""
    code = re.search(r"os_error_code='(\d+)'", str(error))
    return os.strerror(int(code[1])) if code else first_line(error)


def _is_not_orbax(record: logging.LogRecord) -> bool:
    """Orbax logs a traceback for each failed write, which `wait` repeats or puts into words."""
    return record.levelno < logging.WARNING or f"{os.sep}orbax{os.sep}" not in record.pathname


def _silence_abandoned_writes() -> None:
    """Once one array has failed, Orbax closes its event loop, and TensorStore prints an error for each other.

    Those come from its own threads, even after `close`, so the hook stays.
    """
    others = sys.unraisablehook

    def hook(error: Any) -> None:
        if error.object is not None or str(error.exc_value) != "Event loop is closed":
            others(error)

    if getattr(others, "__module__", None) != __name__:
        sys.unraisablehook = hook


def _without_host(snapshot: Snapshot) -> Snapshot:
    return snapshot._replace(state=snapshot.state._replace(host={}))


def _stored_name(path: tuple[Any, ...]) -> str:
    """An array's name in a checkpoint, which stays the same however the state is arranged in memory."""
    match [jax.tree_util.keystr((key,), simple=True) for key in path]:
        case ["state", "train", "opt_state", "inner_states", group, "inner_state", *rest]:
            # `optax.partition` repeats the group's name above each of its parameters.
            with suppress(ValueError):
                rest.remove(group)
            parts = ["0", "optimiser", group, *rest]
        case ["state", "train", "buffers", *rest] | ["state", "train" | "constants", *rest]:
            parts = ["0", *rest]
        case [_, *rest]:
            parts = ["1", *rest]
    return "-".join(parts)


def _read_state(checkpoint: epath.Path) -> Tree:
    return ocp.Checkpointer(_state_handler(), multiprocessing_options=_alone()).restore(checkpoint / "state")


def _state_handler() -> ocp.PyTreeCheckpointHandler:
    return ocp.PyTreeCheckpointHandler(multiprocessing_options=_alone(), use_compression=False)


def _alone() -> ocp.options.MultiprocessingOptions:
    """Every host holds the whole state, so Orbax need not wait for any other."""
    host = jax.process_index()
    return ocp.options.MultiprocessingOptions(
        primary_host=host, active_processes={host}, barrier_sync_key_prefix=f"host{host}"
    )
