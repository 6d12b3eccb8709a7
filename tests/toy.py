"""The smallest task that the loop can run: a line through noisy points. It compiles in a moment."""

from dataclasses import dataclass
from functools import partial
from types import MappingProxyType, SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

from reidjax import parallel
from reidjax.data.argument import DataArgument
from reidjax.data.sampling import BatchStream, shuffled
from reidjax.model_folder import Card, write_model
from reidjax.report.blocks import Section
from reidjax.training.config import RunSettings, Schedule
from reidjax.training.optimiser import Optimiser
from reidjax.training.run import run
from reidjax.training.stage import Round, Stage
from reidjax.training.task import Experiment, Task

POINTS = np.random.default_rng(0).normal(size=(50, 2000)).astype(np.float32)


class Config(RunSettings):
    # 23 steps cannot be shared out among calls, so each is a call, and a chance to save.
    source: Schedule = Schedule(rounds=1, steps=4, rate=1e-3)
    target: Schedule = Schedule(rounds=2, steps=23, rate=1e-3)
    nan_every: int = 0


@dataclass(frozen=True)
class Line:
    variables: dict
    size = (1, 1)

    def is_sound(self):
        return np.isfinite(self.variables["slope"]).all()

    def save(self, folder):
        write_model(folder, Card(kind="toy"), self.variables)


class Fit(Stage):
    """The weights depend on the key, the batch, a buffer, a constant and the host's state."""

    def __init__(self, config, name):
        self.name, self.outcome, self.schedule, self._config = name, name, getattr(config, name), config
        self.rounds, self.steps = self.schedule.rounds, self.schedule.steps
        self._optimiser = Optimiser(self.schedule, self.rounds * self.steps)

    def first_state(self, model):
        return self._optimiser.start(model.variables, {"mean": np.float32(0)}, {"goal": np.float32(0)})

    def begin_round(self, index, state):
        goal = np.float32(state.host.get("goal", 0) + 1)
        return Round(
            state.updated(constants={"goal": goal}, host={"goal": np.asarray(goal)}), {"goal": int(goal)}
        )

    def streams(self, host, seed):
        return {"points": BatchStream(shuffled(len(POINTS), self.schedule.batch, seed), {"x": POINTS})}

    def step(self, state, constants, batch, key):
        x = parallel.gather(batch["points"]["x"])
        if self._config.nan_every:
            x *= jnp.where(state.step % self._config.nan_every == 0, np.nan, 1)

        def objective(params):
            wanted = constants["goal"] + state.buffers["mean"] + jax.random.normal(key)
            mean = 0.9 * state.buffers["mean"] + 0.1 * x.mean()
            return {"error": jnp.square(x @ params["slope"] - wanted).mean()}, {"mean": mean}

        return self._optimiser.descend(state, objective)

    def model(self, state):
        return Line(state.train.params)


class Distance:
    """A test set whose label is one number."""

    name, variant, score_names = "a number", "", MappingProxyType({"distance": "distance"})

    def __init__(self, label, images="images"):
        self.label, self.images_fingerprint = label, images
        self.fingerprint = self.labels_fingerprint = f"{images} {label}"

    def score(self, model):
        return {"distance": self.label - float(model.variables["slope"].sum())}

    def summary(self, scores):
        return str(scores), scores

    def sections(self, scores, training):
        return [Section("scores", "Scores", [f"scored on {self.label}"])]


def experiment(evaluation, method, config, source, target, kept):
    stages = [Fit(config, "source"), Fit(config, "target")]
    start = Line({"slope": np.zeros(POINTS.shape[1], np.float32)})
    return Experiment(stages, start, {"source": None, "target": None}, evaluation, "a line")


def train(workdir, evaluation=None, **settings):
    """Returns the run's metrics."""
    task, nothing = Task("toy", partial(experiment, evaluation), None, None, None), DataArgument(None)
    config = Config(method="toy", **settings)
    return run(task, SimpleNamespace(NEEDS={}, stages=None), config, nothing, nothing, workdir).metrics
