"""A work folder on gs://, with a bucket in memory. No library here gets as far as Google's clients."""

import fsspec
import pytest
from etils import epath
from etils.epath import backend, gpath
from flax import serialization
from fsspec.implementations.memory import MemoryFileSystem
from runs import arguments
from tensorboardX import record_writer

from reidjax.training import checkpoints, workdir

RUN = "gs://bucket/run"


class Bucket(MemoryFileSystem):
    """As in a real bucket, a folder exists only while something is in it."""

    cachable = False

    def __init__(self):
        super().__init__()
        self.store, self.pseudo_dirs = {}, [""]

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("gs://"))

    def mkdir(self, path, **_):
        pass

    def rmdir(self, path):
        pass


class Elsewhere:
    """Stands in for Orbax and tensorboardX's writer, which reach a bucket through their own clients."""

    def save(self, path, tree):
        (path / "arrays").write_bytes(serialization.msgpack_serialize(tree))

    def restore(self, path):
        return serialization.msgpack_restore((path / "arrays").read_bytes())

    def open(self, path):
        return Events(epath.Path(path))


class Events:
    def __init__(self, path):
        self.path, self.content = path, bytearray()
        self.write, self.close = self.content.extend, self.flush

    def flush(self):
        self.path.write_bytes(self.content)


@pytest.fixture(autouse=True)
def bucket(monkeypatch, tmp_path):
    store = Bucket()
    monkeypatch.setattr(gpath, "_is_tf_installed", lambda: False)
    monkeypatch.setattr(
        type(backend.fsspec_backend),
        "_get_filesystem",
        lambda _, name: store if name == "gcs" else fsspec.filesystem(name),
    )
    monkeypatch.setattr(checkpoints, "_orbax", Elsewhere)
    monkeypatch.setitem(record_writer.REGISTERED_FACTORIES, "gs", Elsewhere())
    monkeypatch.setattr(workdir, "find_spec", lambda name: True)
    monkeypatch.setattr(workdir, "LEASE_SECONDS", 0.6)
    monkeypatch.chdir(tmp_path)
    yield store
    assert not any(tmp_path.iterdir()), "something took gs:// for a local folder"


def test_a_run_resumes_from_a_bucket_and_holds_it_alone(data, trained, command, bucket):
    settings = {"source.rounds": 1, "source.steps": 23, "source.passes": "none", "checkpoint.minutes": 0}
    words, run = arguments("supervised", RUN, trained, data, settings), epath.Path(RUN)
    command(*words)
    names = {each.name.partition(".out")[0] for each in run.iterdir()}
    assert names == {
        "config.json",
        "data.json",
        "metrics.json",
        "metrics.jsonl",
        "report.html",
        "checkpoints",
        "model",
        "events",
    }
    *within, last = sorted((run / "checkpoints").iterdir())
    assert len(within) == 2
    weights = (run / "model" / "weights.safetensors").read_bytes()

    with workdir._lease(run / ".lock"):
        assert "Another run" in command(*words, status=2).err

    # What a run leaves when it is killed in its last save.
    (run / ".lock").write_text("stale")
    (last / "position.json").unlink()
    (run / "model").rmtree()
    assert f"resuming from {within[-1]}" in command(*words).err
    assert (run / "model" / "weights.safetensors").read_bytes() == weights


def test_a_bucket_needs_its_extra(data, trained, command, monkeypatch):
    monkeypatch.setattr(workdir, "find_spec", lambda name: None)
    words = arguments("supervised", RUN, trained, data, {"source.rounds": 1})
    assert ".[gcs]" in command(*words, status=2).err
