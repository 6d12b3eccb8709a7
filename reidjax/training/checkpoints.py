"""Checkpoints: one replica's state in Orbax's format, a model folder, and the position in the run."""

import os
import re
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from reidjax import files, parallel, progress
from reidjax.errors import UserError
from reidjax.model_folder import Card, read_model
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
    """Writes in the background. A checkpoint counts once its position is there, which is written last."""

    def __init__(self, folder: epath.Path, keep: int) -> None:
        # Orbax refuses a relative path, and `resolve` would make a local one of gs://.
        self._folder, self._keep = folder if "://" in str(folder) else folder.resolve(), keep
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._damaged: set[epath.Path] = set()

    def latest(self) -> tuple[epath.Path, Position] | None:
        """The newest checkpoint that is whole on every host."""
        while True:
            whole = self._whole()
            if len(set(parallel.from_all(whole[-1].name if whole else ""))) > 1:
                raise UserError(
                    f"The hosts see different checkpoints in {self._folder}. "
                    "Give them a work folder that they all share, such as one on gs://."
                )
            if not whole:
                return None
            if position := _verified(whole[-1]):
                return whole[-1], position
            self._damaged.add(whole[-1])

    def stage_ends(self) -> dict[int, epath.Path]:
        """The whole checkpoint at the end of each finished stage, by that stage's index."""
        ends = ((each, _verified(each)) for each in self._whole() if not (each / "state").exists())
        return {position.stage - 1: each for each, position in ends if position}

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
        if parallel.is_primary():
            self._writing = self._writer.submit(self._write, asdict(position), model, snapshot)

    def wait(self) -> None:
        """Returns once the last checkpoint is whole, or raises why it is not."""
        writing, self._writing = self._writing, None
        if writing and (error := writing.exception()):
            raise UserError(
                f"Cannot write a checkpoint in {self._folder}: {_cause(error)}. The earlier ones are whole: "
                "see to the disk, then repeat the command to resume."
            )

    def close(self) -> None:
        """Lets a checkpoint under way finish, even if the run has failed."""
        self._writer.shutdown()

    def restore(self, checkpoint: epath.Path, template: Snapshot) -> Snapshot:
        """The saved arrays, in the structure of `template`, which gives the constants that it lacks."""
        stored = jax.tree.map(np.asarray, _orbax().restore(checkpoint / "state"))

        def saved(path: tuple[Any, ...], first: Any) -> np.ndarray:
            arrays, name = stored["arrays"], _stored_name(path)
            return (
                arrays.get(name, first)
                if jax.tree_util.keystr(path).startswith(".state.constants")
                else arrays[name]
            )

        state, good = jax.tree.map_with_path(saved, _without_host(template))
        return Snapshot(state._replace(host=stored["plan"]), good)

    def _whole(self) -> list[epath.Path]:
        return [each for each in self._all() if each not in self._damaged and (each / POSITION).exists()]

    def _all(self) -> list[epath.Path]:
        children = self._folder.iterdir() if self._folder.exists() else []
        ours = (each for each in children if re.fullmatch(r"[0-9]{8,}", each.name))
        return sorted(ours, key=lambda each: int(each.name))

    def _write(self, position: dict[str, Any], model: Model, snapshot: Snapshot | None) -> None:
        for unfinished in set(self._all()) - set(self._whole()):
            unfinished.rmtree()
        self._damaged.clear()
        checkpoint = self._folder / f"{position['total_steps']:08d}"
        model.save(checkpoint / "model")
        if snapshot is not None:
            leaves = jax.tree.leaves_with_path(_without_host(snapshot))
            arrays = {_stored_name(path): np.asarray(leaf) for path, leaf in leaves}
            _orbax().save(checkpoint / "state", {"arrays": arrays, "plan": snapshot.state.host})
        files.write_json(checkpoint / POSITION, checksums.sealed(position, checksums.of_folder(checkpoint)))
        within_stages = [each for each in self._whole() if (each / "state").exists()]
        for old in within_stages[: -self._keep]:
            (old / POSITION).unlink()
            old.rmtree()


def _verified(checkpoint: epath.Path) -> Position | None:
    """The checkpoint's position, unless any host finds it damaged. All hosts must call this."""
    position, damage = None, ""
    with parallel.failing_together():
        try:
            position = _read_whole(checkpoint)
        except PermissionError:
            # The checkpoint may well be whole, and the user can mend this.
            raise
        except Exception as error:  # Orbax has no error of its own for damage.
            damage = _cause(error)
    if damage := max(parallel.from_all(damage)):
        progress.say(f"skipping the damaged checkpoint {checkpoint}: {damage}")
        return None
    return position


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
            _orbax().restore(checkpoint / "state")
    return position


def _cause(error: BaseException) -> str:
    """A line for the user. Orbax buries the system's error in a page of its own."""
    if code := re.search(r"os_error_code='(\d+)'", str(error)):
        return os.strerror(int(code[1]))
    return str(error).partition("\n")[0][:300] or type(error).__name__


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


def _orbax() -> ocp.Checkpointer:
    """A checkpointer for this host alone, which waits for no other."""
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=host, active_processes={host}, barrier_sync_key_prefix=f"host{host}"
    )
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone, use_compression=False)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
