"""A work folder never answers with damaged weights, another run's model or stale scores."""

import errno
import json
import os
import resource
import runpy
import shutil
import signal
import sys
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest
import toy
from etils import epath
from runs import assert_same_weights, metrics, saved

from reidjax import UserError, parallel
from reidjax.config import name_and_size, resolve
from reidjax.data.readers.layouts import read_dataset
from reidjax.reid.evaluation import RetrievalEvaluation
from reidjax.training import checkpoints
from reidjax.training.checkpoints import Checkpoints
from reidjax.training.code_fingerprint import code_fingerprint
from reidjax.training.state import StageState, TrainState
from reidjax.training.workdir import Workdir

VERSION1 = Path(__file__).parent / "fixtures" / "version1"
SETTINGS = {
    "source": {"rounds": 1, "steps": 1, "rate": 1e-3},
    "target": {"rounds": 3, "steps": 1, "rate": 1e-3},
    "checkpoint": {"minutes": 0},
}


def train(workdir, label=1, images="images"):
    return toy.train(workdir, toy.Distance(label, images), **SETTINGS)


def latest(workdir):
    found = Checkpoints(epath.Path(workdir, "checkpoints"), 2).latest()
    return found and found[1].total_steps


def largest(checkpoint, part):
    found = [
        each for each in checkpoint.rglob("*") if each.is_file() and each.is_relative_to(checkpoint / part)
    ]
    return max(found, key=lambda each: each.stat().st_size)


def cut(file):
    os.truncate(file, file.stat().st_size // 2)


def change(file):
    """JSON stays JSON: one digit becomes another."""
    content = bytearray(file.read_bytes())
    content[content.index(b": 1") + 2 if file.suffix == ".json" else len(content) // 2] ^= 1
    file.write_bytes(content)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """Its stages end at steps 1 and 4, and it has checkpoints at 2 and 3 too."""
    train(folder := tmp_path_factory.mktemp("whole"))
    return folder


@pytest.fixture
def finished(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "run")


@pytest.fixture
def unfinished(finished):
    for folder in (saved(finished)[-1], finished / "model"):
        shutil.rmtree(folder)
    return finished


@pytest.mark.parametrize("damage", [cut, change, Path.unlink])
@pytest.mark.parametrize("part", ["state", "model/weights.safetensors", "model/model.json", "position.json"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(part, damage, unfinished):
    assert latest(unfinished) == 3
    damage(largest(saved(unfinished)[-1], part))
    assert latest(unfinished) == 2


@pytest.mark.parametrize("damaged", [2, 4], ids=["the last two", "all"])
def test_a_run_with_damaged_checkpoints_equals_an_unbroken_one(damaged, finished, whole, capsys):
    for checkpoint in saved(finished)[-damaged:]:
        change(checkpoint / "model" / "weights.safetensors")
    shutil.rmtree(finished / "model")
    (mine := finished / "checkpoints" / "1").mkdir()
    train(finished)
    assert mine.exists()
    assert capsys.readouterr().err.count("skipping the damaged checkpoint") == damaged
    assert_same_weights(whole, finished)
    assert latest(finished) == 4


@pytest.mark.parametrize("damage", [cut, Path.unlink])
@pytest.mark.parametrize("part", ["state", "model", "position.json"])
def test_a_checkpoint_without_checksums_is_tested_by_reading_it(part, damage, tmp_path):
    run = shutil.copytree(VERSION1 / "runs" / "adapt", tmp_path / "run")
    assert latest(run) == 10
    damage(largest(saved(run)[-1], part))
    assert latest(run) is None


def test_damage_that_another_host_sees_is_skipped_here_too(unfinished, monkeypatch):
    # After any error in listing them, each try is three exchanges: the step, any error, and the damage.
    others = iter(["", "3", "", "state has changed", "2", "", ""])
    monkeypatch.setattr(parallel, "from_all", lambda text: [text, next(others)])
    assert latest(unfinished) == 2


@pytest.mark.parametrize("state", ["finished", "unfinished"])
def test_corrected_test_labels_are_scored_again(state, whole, request):
    run, before = request.getfixturevalue(state), metrics(whole)["scores"]
    (run / "report.html").chmod(0o600)
    for label in (5, 1):
        scores = train(run, label)["scores"]
        assert scores == metrics(run)["scores"] and list(scores) == ["source", "target"]
        assert all(
            scores[name]["distance"] == pytest.approx(before[name]["distance"] + label - 1) for name in before
        )
        assert f"scored on {label}" in (run / "report.html").read_text("utf-8")
    assert (run / "report.html").stat().st_mode & 0o777 == 0o600
    assert_same_weights(whole, run)
    with pytest.raises(UserError, match="other data"):
        train(run, images="others")


def test_a_renamed_test_image_changes_the_labels_and_not_the_images(data, tmp_path):
    copy = shutil.copytree(data.target, tmp_path / "copy")
    before = RetrievalEvaluation(read_dataset(copy), (8, 4))
    # The last image stays the last, so the order of the images does not give it away.
    image = max((copy / "bounding_box_test").iterdir())
    image.rename(image.with_name("9" + image.name[1:]))
    after = RetrievalEvaluation(read_dataset(copy), (8, 4))
    assert (after.fingerprint, after.images_fingerprint) == (before.fingerprint, before.images_fingerprint)
    assert after.labels_fingerprint != before.labels_fingerprint


@pytest.mark.parametrize("damage", [cut, Path.unlink, lambda file: file.write_text("{}")])
@pytest.mark.parametrize("name", ["config.json", "data.json"])
def test_a_run_that_has_lost_its_record_is_refused(name, damage, finished):
    damage(finished / name)
    with pytest.raises(UserError, match=f"{name} is missing or damaged"):
        toy.train(finished, toy.Distance(1), **SETTINGS, seed=1)


@pytest.mark.parametrize("name", ["model/a", "config.json", "report.html", "model.json"])
@pytest.mark.parametrize("tried", [False, True], ids=["new", "after a run that saved nothing"])
def test_others_files_are_not_taken_over(name, tried, whole, tmp_path):
    for record in ("config.json", "data.json") * tried:
        shutil.copy(whole / record, tmp_path)
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(json.dumps({"mine": True}))
    with pytest.raises(UserError, match=r"would be overwritten|a model's folder|missing or damaged"):
        Workdir(tmp_path, toy.Config(method="toy", **SETTINGS))


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (ValueError(f"RESOURCE_EXHAUSTED: Error writing\n[os_error_code='{errno.ENOSPC}']"), "No space left"),
        (ValueError("RESOURCE_EXHAUSTED: quota"), "Cannot write a checkpoint"),
        (OSError(errno.ENOSPC, "No space left on device"), "No space left"),
    ],
)
def test_a_full_disk_is_not_called_out_of_memory(failure, cause, tmp_path, command, monkeypatch):
    def fail(*_):
        raise failure

    def save(*_):
        store = Checkpoints(epath.Path(tmp_path), 2)
        store.save(checkpoints.Position(), SimpleNamespace(save=fail))
        store.wait()

    monkeypatch.setattr("reidjax.training.run.run", save)
    error = command("train", "--workdir", tmp_path, status=2).err
    assert cause in error and "out of memory" not in error


def test_a_full_device_is(tmp_path, command, monkeypatch):
    def fail(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.")

    monkeypatch.setattr("reidjax.training.run.run", fail)
    assert "ran out of memory" in command("train", "--workdir", tmp_path, status=2).err


def test_a_full_disk_prints_no_traceback_for_each_array(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "unraisablehook", (printed := []).append)
    arrays, limits = (
        {f"w{row}": toy.POINTS + row for row in range(40)},
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    snapshot = checkpoints.Snapshot(StageState(TrainState(arrays, {}, {}, 0, 0), {}, {}), {})
    resource.setrlimit(resource.RLIMIT_FSIZE, (toy.POINTS.nbytes // 2, limits[1]))
    try:
        with (
            closing(Checkpoints(epath.Path(tmp_path), 2)) as store,
            pytest.raises(UserError, match="too large"),
        ):
            store.save(checkpoints.Position(step=1, total_steps=1), toy.Line({}), snapshot)
            store.wait()
        time.sleep(0.2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    sys.unraisablehook(other := SimpleNamespace(object=None, exc_value=RuntimeError("another")))
    assert printed == [other]


def test_anothers_start_folder_is_not_removed(tmp_path):
    (tmp_path / ".start").mkdir()
    with pytest.raises(UserError, match="would be overwritten"):
        train(tmp_path)


def test_hosts_with_other_starting_weights_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "from_all", lambda text: [text, "lab/vit@2"])
    folder = Workdir(tmp_path, toy.Config(method="toy"))
    with pytest.raises(UserError, match="Host 1 starts from the weights lab/vit@2"):
        folder.claimed({"start": "lab/vit@1"}).__enter__()


OWN_CODE = """
import functools, jax, flax.linen as nn, reidjax
MARGIN, unused, calls = 0.1, 5, []
class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.relu(x)
class Net(reidjax.OwnBackbone):
    def module(self, policy):
        return Block()
@jax.jit
def hinge(x):
    calls.append(x)  # A comment.
    return x + MARGIN
def scaled(scale):
    return lambda x, labels, power: scale * hinge(x) ** power
parts = Net(width=1, stride=1), functools.partial(scaled(2), power=3)
"""


def test_code_is_told_by_what_it_computes():
    def fingerprint(old="", new=""):
        exec(OWN_CODE.replace(old, new), names := {"__name__": "__main__"})
        return code_fingerprint(*names["parts"])

    for edit in [("", ""), ("A comment.", "Another.\n"), ("5, []", "6, [1]")]:
        assert fingerprint(*edit) == fingerprint()
    edits = [("0.1", "0.2"), ("relu", "gelu"), ("x + M", "x - M"), ("scaled(2)", "scaled(4)"), ("r=3", "r=4")]
    assert len({fingerprint(), *(fingerprint(*edit) for edit in edits)}) == 1 + len(edits)
    _, method, settings, _ = resolve("adapt:tiny")
    assert code_fingerprint(method.stages, settings) is None


def test_a_run_needs_nothing_that_windows_lacks(finished, monkeypatch):
    for module, name in [(os, "chown"), (os, "register_at_fork"), (signal, "SIGHUP")]:
        monkeypatch.delattr(module, name)
    runpy.run_path(parallel.__file__)
    assert train(finished)["steps"] == 4
    assert name_and_size(r"C:\my\own.py:small") == (r"C:\my\own.py", "small")
    assert name_and_size(r"C:\my\own.py") == (r"C:\my\own.py", "tiny")
