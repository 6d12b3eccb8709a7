import multiprocessing
import os
import random
import resource
import signal
import time

import filelock
import pytest
from runs import arguments, assert_same_weights, metrics

import reidjax
from reidjax.cli import main
from reidjax.training import log, loop

# 23 steps cannot be shared out among calls, so each is a call, and a chance to save.
OFTEN = {"source.rounds": 1, "target.steps": 23, "target.passes": "none", "checkpoint.minutes": 0}


def saved(workdir):
    return sorted(path.parent for path in workdir.glob("checkpoints/*/position.json"))


@pytest.mark.parametrize("method", ["adapt", "vitreid", "adversarial"])
def test_a_run_stopped_by_signals_equals_an_unbroken_one(
    method, data, trained, tmp_path, command, monkeypatch
):
    settings = OFTEN | {"checkpoint.minutes": 5}
    command(*arguments(method, tmp_path / "whole", trained, data, settings))
    wishes = loop.Loop._wishes
    # In the middle of a round, then at its very end: the 15 steps that are left share one call.
    for step, number in ((10, signal.SIGTERM), (12, signal.SIGINT)):

        def interrupted(self, step=step, number=number):
            if self._at.total_steps == step:
                os.kill(os.getpid(), number)
            return wishes(self)

        monkeypatch.setattr(loop.Loop, "_wishes", interrupted)
        assert (
            "resumes"
            in command(*arguments(method, tmp_path / "broken", trained, data, settings), status=130).err
        )
        assert reidjax.load(saved(tmp_path / "broken")[-1]).encoder.size == (32, 16)
    monkeypatch.undo()
    # By a relative path, which Orbax would refuse.
    monkeypatch.chdir(tmp_path)
    command(*arguments(method, "broken", trained, data, settings | {"checkpoint.keep": 1}))
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")
    whole, broken = metrics(tmp_path / "whole"), metrics(tmp_path / "broken")
    assert (whole["scores"], len(whole["rounds"])) == (broken["scores"], len(broken["rounds"]))


def test_a_killed_run_equals_an_unbroken_one(data, trained, tmp_path, command):
    """Saves follow each other without a pause, so most kills land in the middle of one."""
    kills, rng = int(os.environ.get("KILLS", 2)), random.Random(0)
    settings = OFTEN | {"target.rounds": 1 + kills}
    command(*arguments("adapt", tmp_path / "whole", trained, data, settings | {"checkpoint.minutes": 5}))
    words, torn = arguments("adapt", tmp_path / "broken", trained, data, settings), 0
    # Each run is a fresh process, but for its imports.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["reidjax.methods.run", "reidjax.methods.adapt"])
    for _ in range(kills):
        before, process = saved(tmp_path / "broken")[-1:], processes.Process(target=main, args=[words])
        process.start()
        while process.is_alive() and saved(tmp_path / "broken")[-1:] == before:
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.3))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        folders = set((tmp_path / "broken").glob("checkpoints/*"))
        torn += len(folders) > len(saved(tmp_path / "broken"))
    assert "resuming" in command(*words).err
    print(f"{torn} of {kills} kills left a checkpoint half written")
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")
    # Two within a stage, and the end of each stage.
    assert len(list((tmp_path / "broken" / "checkpoints").iterdir())) == 4


@pytest.mark.parametrize("room", [0, 1.5], ids=["no write succeeds", "the model fits, the state does not"])
def test_a_full_disk_leaves_the_last_checkpoint_whole(room, data, trained, tmp_path, command, monkeypatch):
    """A limit on the size of files makes the system refuse writes, in every library and thread."""
    wishes, limits = loop.Loop._wishes, resource.getrlimit(resource.RLIMIT_FSIZE)
    size = int(room * (trained / "model" / "weights.safetensors").stat().st_size)

    def filling(self):
        if self._at.total_steps == 6:
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        return wishes(self)

    monkeypatch.setattr(loop.Loop, "_wishes", filling)
    monkeypatch.setattr(log, "FLUSH_SECONDS", 0)
    words = arguments("adapt", tmp_path, trained, data, OFTEN | {"target.rounds": 1, "source.rounds": 0})
    try:
        error = command(*words, status=2).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot write a checkpoint" in error and "File too large" in error
    last = saved(tmp_path)[-1]
    monkeypatch.undo()
    assert f"resuming from {last}" in command(*words).err


def test_a_work_folder_belongs_to_one_run(data, trained, tmp_path, command):
    settings = {"source.rounds": 1}
    words = arguments("supervised", tmp_path / "run", trained, data, settings)
    first = command(*words)
    assert command(*words, "--config.recompute=true").out == first.out
    assert "its seed is 0, not 1" in command(*words, "--config.seed=1", status=2).err
    assert "other data" in command(*words, f"--source={data.target}", status=2).err
    with filelock.FileLock(tmp_path / "run" / ".lock"):
        assert "Another run" in command(*words, status=2).err
    assert (
        "other data: its test"
        in command(*words, f"--source={data.source}", "--target=" + str(data.source), status=2).err
    )
    (tmp_path / "data.json").write_text("[1]")
    (tmp_path / "config.json").write_text("mine")
    assert "would be overwritten" in command(*words, f"--workdir={tmp_path}", status=2).err
    assert (tmp_path / "config.json").read_text() == "mine"
