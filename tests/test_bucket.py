"""A work folder on gs://, with a local folder for the bucket. Nothing gets as far as Google's clients."""

import shutil
import sys
import threading
from pathlib import Path

import fsspec
import pytest
import toy
from etils import epath
from etils.epath import backend, gpath
from orbax.checkpoint._src.path import gcs_utils
from runs import arguments, assert_same_weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboardX import record_writer

import reidjax
from reidjax import retries
from reidjax.errors import Unavailable
from reidjax.training import lease, log, workdir
from reidjax.training.checkpoints import Checkpoints

RUN = "gs://bucket/run"
SHORT = {"target": {"rounds": 3, "steps": 1, "rate": 1e-3}, "checkpoint": {"minutes": 0}}


class HttpError(Exception):
    """As gcsfs and Google's clients raise: no `OSError`."""

    code = 503


class Bucket(fsspec.AbstractFileSystem):
    """As in a real bucket, a folder exists only while something is in it."""

    protocol, cachable = "gs", False

    def __init__(self, root):
        super().__init__()
        self.root, self.fails = root, lambda path: False

    def local(self, path):
        return self.root / self._strip_protocol(str(path))

    def reach(self, path):
        if self.fails(str(path)):
            raise HttpError("503 Service Unavailable")
        return self.local(path)

    def info(self, path, **_):
        local = self.reach(path)
        if not (local.is_file() or any(map(Path.is_file, local.rglob("*")))):
            raise FileNotFoundError(path)
        return {
            "name": path,
            "size": local.stat().st_size,
            "type": "file" if local.is_file() else "directory",
        }

    def exists(self, path):
        try:
            return bool(self.info(path))
        except FileNotFoundError:
            return False

    def ls(self, path, detail=True, **_):
        names = filter(self.exists, (f"{path}/{each.name}" for each in self.reach(path).iterdir()))
        return [self.info(name) if detail else name for name in names]

    def _open(self, path, mode="rb", **_):
        if "w" in mode:
            self.local(path).parent.mkdir(parents=True, exist_ok=True)
        return self.reach(path).open(mode)

    def mv(self, path, new, **_):
        self.reach(path).replace(self.local(new))

    def rm(self, path, **_):
        (shutil.rmtree if self.reach(path).is_dir() else Path.unlink)(self.local(path))


class Events:
    """Stands in for tensorboardX's writer, which uploads its whole file at each flush."""

    def __init__(self, path):
        self.path, self.content = epath.Path(path), bytearray()
        self.write, self.close = self.content.extend, self.flush

    def flush(self):
        self.path.write_bytes(self.content)


Events.open = Events


@pytest.fixture(autouse=True)
def bucket(monkeypatch, tmp_path):
    store = Bucket(tmp_path / "store")
    monkeypatch.setattr(gpath, "_is_tf_installed", lambda: False)
    monkeypatch.setattr(
        type(backend.fsspec_backend),
        "_get_filesystem",
        lambda _, name: store if name == "gcs" else fsspec.filesystem(name),
    )
    # Orbax does all its own writing, with TensorStore pointed at the same folder.
    monkeypatch.setattr(
        gcs_utils, "get_kvstore_for_gcs", lambda path: {"driver": "file", "path": f"{store.local(path)}/"}
    )
    monkeypatch.setattr(gcs_utils, "_get_bucket_info", lambda name: gcs_utils._BucketInfo())
    monkeypatch.delattr(gcs_utils, "_get_storage_client")
    monkeypatch.setitem(record_writer.REGISTERED_FACTORIES, "gs", Events)
    monkeypatch.setattr(workdir, "find_spec", lambda name: True)
    monkeypatch.setattr(lease, "SECONDS", 0.6)
    monkeypatch.setattr(retries, "FIRST_WAIT", 0)
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    yield store
    assert not any(here.iterdir()), "something took gs:// for a local folder"


def test_a_run_resumes_from_a_bucket_and_holds_it_alone(bucket, capsys):
    toy.train(RUN, **SHORT)
    run = bucket.local(RUN)
    assert {each.name.partition(".out")[0] for each in run.iterdir()} == {
        *("config.json", "data.json", "metrics.json", "metrics.jsonl"),
        *("report.html", "checkpoints", "model", "events"),
    }
    *_, within, last = sorted((run / "checkpoints").iterdir())
    weights = (run / "model" / "weights.safetensors").read_bytes()

    with lease.lease(epath.Path(RUN, ".lock")), pytest.raises(reidjax.UserError, match="Another run"):
        toy.train(RUN, **SHORT)

    # What a run leaves when it is killed in its last save. Version 1 had no commit file at all.
    (run / ".lock").write_text("stale")
    for file in (last / "position.json", *run.glob("checkpoints/*/commit_success.txt")):
        file.unlink()
    mine = shutil.copytree(run / "model", run / "checkpoints" / "best")
    shutil.rmtree(run / "model")
    toy.train(RUN, **SHORT)
    assert f"resuming from {RUN}/checkpoints/{within.name}" in capsys.readouterr().err
    assert (run / "model" / "weights.safetensors").read_bytes() == weights
    assert mine.exists()


def test_a_bucket_that_fails_now_and_then_costs_nothing(bucket, tmp_path, monkeypatch, capsys):
    """Each line of reidjax that reaches the bucket fails once, and so do four of Orbax's own writes."""
    failed, source = set(), str(Path(reidjax.__file__).parent)
    writes = ["4/_CHECKPOINT_METADATA", "5/state/_METADATA", "6/commit_success.txt", "7/model/commit"]

    def fails(path):
        frame, lines = sys._getframe(), []
        while frame := frame.f_back:
            lines += [(frame.f_code, frame.f_lineno)] * frame.f_code.co_filename.startswith(source)
        place = next((each for each in writes if each in path), tuple(lines[:3]))
        first = place not in failed
        failed.add(place)
        return first

    toy.train(whole := tmp_path / "whole", **SHORT)
    monkeypatch.setattr(retries, "ATTEMPTS", 100)
    bucket.fails, run = fails, bucket.local(RUN)
    toy.train(RUN, **SHORT)
    assert failed >= set(writes) and len(failed) > 30
    assert_same_weights(whole, run)
    kept = [sorted(each.name for each in (folder / "checkpoints").iterdir()) for folder in (whole, run)]
    assert kept[0] == kept[1]

    failed.intersection_update(writes)
    shutil.rmtree(run / "checkpoints" / kept[0][-1])
    shutil.rmtree(run / "model")
    toy.train(RUN, **SHORT)
    printed = capsys.readouterr().err
    assert f"resuming from {RUN}/checkpoints/{kept[0][-2]}" in printed and "damaged" not in printed
    assert_same_weights(whole, run)
    curves = [log.read_scalars(epath.Path(folder, "metrics.jsonl")) for folder in (whole, run)]
    assert curves[0]["target/loss"] == curves[1]["target/loss"]
    assert len(EventAccumulator(str(run)).Reload().Scalars("target/loss")) == 3

    # A checkpoint that cannot be read is not thereby damaged.
    monkeypatch.setattr(retries, "ATTEMPTS", 2)
    bucket.fails = lambda path: path.endswith("weights.safetensors")
    with pytest.raises(Unavailable, match="503"):
        Checkpoints(epath.Path(RUN, "checkpoints"), 2).latest()


def test_failing_uploads_and_renewals_end_neither_the_run_nor_its_lease(bucket, monkeypatch):
    monkeypatch.setattr(log, "FLUSH_SECONDS", 0)
    monkeypatch.setattr(lease, "SECONDS", 0.03)
    bucket.fails = lambda path: "tfevents" in path
    assert toy.train(RUN, target={"rounds": 0, "steps": 1, "rate": 0})["steps"] == 4
    assert "source/loss" in log.read_scalars(epath.Path(RUN, "metrics.jsonl"))

    renewals = threading.Semaphore(0)
    with lease.lease(epath.Path(RUN, ".lock")):
        bucket.fails = lambda path: not renewals.release()
        assert all(renewals.acquire(timeout=30) for _ in range(3))


def test_a_bucket_that_stays_down_is_not_the_users_mistake(data, bucket, command):
    bucket.fails = lambda path: True
    error = command(*arguments("supervised", RUN, "none", data), status=75).err
    assert "503 Service Unavailable" in error and "Traceback" not in error


def test_a_bucket_needs_its_extra(data, command, monkeypatch):
    monkeypatch.setattr(workdir, "find_spec", lambda name: None)
    assert ".[gcs]" in command(*arguments("supervised", RUN, "none", data), status=2).err
