"""The loop, checkpoints and the log, on a toy stage."""

import multiprocessing
import os
import random
import resource
import signal
import time

import numpy as np
import pytest
import toy
from etils import epath
from runs import assert_same_weights, saved, signal_at, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from reidjax import UserError
from reidjax.training import log, loop
from reidjax.training.interrupts import Interrupted
from reidjax.training.stage import Collapse

OFTEN = {"checkpoint": {"minutes": 0}}


def curves(workdir):
    return log.read_scalars(epath.Path(workdir, "metrics.jsonl"))


def test_a_run_stopped_by_signals_equals_an_unbroken_one(tmp_path, monkeypatch):
    whole = toy.train(tmp_path / "whole")
    # In the middle of a round, then at its very end: the 15 steps that are left share one call.
    for step, number in ((10, signal.SIGTERM), (12, signal.SIGINT)):
        with monkeypatch.context() as patch, pytest.raises(Interrupted, match="resumes"):
            signal_at(step, patch, number)
            toy.train(tmp_path / "broken")
    assert [int(each.name) for each in saved(tmp_path / "broken")] == [4, 12, 27]
    # By a relative path, which Orbax would refuse.
    monkeypatch.chdir(tmp_path)
    broken = toy.train("broken", checkpoint={"keep": 1})
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")
    assert (
        [each["goal"] for each in broken["rounds"]] == [each["goal"] for each in whole["rounds"]] == [1, 1, 2]
    )


def test_a_killed_run_equals_an_unbroken_one(tmp_path, capsys):
    """Saves follow each other without a pause, so most kills land in the middle of one."""
    kills, rng = int(os.environ.get("KILLS", 2)), random.Random(0)
    settings, broken = {"target": {"rounds": 1 + kills, "steps": 23, "rate": 1e-3}}, tmp_path / "broken"
    toy.train(tmp_path / "whole", **settings)
    # Each run is a fresh process, but for its imports.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["reidjax.api", "reidjax.training.run"])
    for _ in range(kills):
        before = saved(broken)[-1:]
        process = processes.Process(target=toy.train, args=[broken], kwargs=settings | OFTEN)
        process.start()
        while process.is_alive() and saved(broken)[-1:] == before:
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.2))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    toy.train(broken, **settings | OFTEN)
    assert "resuming" in capsys.readouterr().err
    assert_same_weights(tmp_path / "whole", broken)
    # Two within a stage, and the end of each stage.
    assert len(list((broken / "checkpoints").iterdir())) == 4
    # What a killed run logged after its checkpoint is replaced, for the report and for TensorBoard alike.
    losses, expected = curves(broken)["target/loss"], curves(tmp_path / "whole")["target/loss"]
    assert len(losses) > 20 and losses[max(expected)] == pytest.approx(expected[max(expected)])
    events = EventAccumulator(str(broken)).Reload().Scalars("target/loss")
    assert {each.step: each.value for each in events} == pytest.approx(losses)


@pytest.mark.parametrize("room", [0, 1.5], ids=["no write succeeds", "the model fits, the state does not"])
def test_a_full_disk_leaves_the_last_checkpoint_whole(room, tmp_path, monkeypatch, capsys):
    """A limit on the size of files makes the system refuse writes, in every library and thread."""
    stop_flags, limits = loop.Loop._stop_flags, resource.getrlimit(resource.RLIMIT_FSIZE)

    def filling(self):
        if self._at.total_steps == 10:
            resource.setrlimit(resource.RLIMIT_FSIZE, (int(room * toy.POINTS[0].nbytes), limits[1]))
        return stop_flags(self)

    monkeypatch.setattr(loop.Loop, "_stop_flags", filling)
    monkeypatch.setattr(log, "FLUSH_SECONDS", 0)
    try:
        with pytest.raises(UserError, match=r"^Cannot write a checkpoint.{,400}File too large.{,200}$"):
            toy.train(tmp_path, **OFTEN)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    last = saved(tmp_path)[-1]
    monkeypatch.undo()
    toy.train(tmp_path)
    assert f"resuming from {last}" in capsys.readouterr().err


def test_steps_that_are_not_finite_are_skipped_until_too_many_follow_each_other(tmp_path):
    assert toy.train(tmp_path / "some", nan_every=3)["skipped_steps"] == 2 + 16
    assert weights(tmp_path / "some")["slope"].all()
    with pytest.raises(Collapse, match="not finite for 20 steps"):
        toy.train(tmp_path / "all", nan_every=1)
    assert all(np.isfinite(weights(tmp_path / name)["slope"]).all() for name in ("some", "all"))
