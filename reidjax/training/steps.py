"""Turns a stage's step into the one program that runs on the devices."""

import math
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from reidjax import parallel
from reidjax.data.pipeline import BatchStream
from reidjax.training.optimiser import Metrics, State
from reidjax.training.stage import Batch, Stage


def with_counters(state: State) -> State:
    return state | {"step": np.int32(0), "skipped_in_a_row": np.int32(0)}


def compile_steps(stage: Stage, seed: int) -> Callable[..., tuple[State, tuple[Metrics, Array]]]:
    """A pmapped `(state, batches, wishes) -> state, (metrics, wishes)` that runs a step for each batch.

    A step with a loss or gradient that is not finite changes nothing but the counters. `wishes` are flags,
    and come back set where any host set them: that is how hosts agree to save or stop without waiting.
    """

    def one_step(state: State, batch: Batch) -> tuple[State, Metrics]:
        stepped, metrics = stage.step(state, batch, jax.random.fold_in(jax.random.key(seed), state["step"]))
        finite = jnp.isfinite(jnp.stack(list(metrics.values()))).all()
        stepped = jax.tree.map(lambda new, old: jnp.where(finite, new, old), stepped, state)
        skipped = jnp.where(finite, 0, state["skipped_in_a_row"] + 1)
        counters = {"step": state["step"] + 1, "skipped_in_a_row": skipped}
        return stepped | counters, metrics | {"skipped_in_a_row": skipped}

    def several_steps(state: State, batches: Batch, wishes: Array) -> tuple[State, tuple[Metrics, Array]]:
        state, metrics = jax.lax.scan(one_step, state, batches)
        return state, (metrics, parallel.mean(wishes) > 0)

    return parallel.pmap_step(several_steps)


def steps_per_call(round_steps: int, streams: Mapping[str, BatchStream], size: tuple[int, int]) -> int:
    """The most steps that divide a round and whose images are quick to hand over.

    Each call costs a dispatch, and on a CPU the paging in of all its scratch memory.
    """
    step_bytes = sum(len(stream.sampler(0)) for stream in streams.values()) * math.prod(size) * 3
    budget = 2**25 if parallel.platform() == "cpu" else 2**27 * jax.device_count()
    return max(
        count for count in range(1, min(max(budget // step_bytes, 1), 20) + 1) if round_steps % count == 0
    )
