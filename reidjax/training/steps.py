"""Turns a stage's step into the one program that runs on the devices."""

import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from reidjax import parallel
from reidjax.data.pipeline import batches
from reidjax.data.sampling import BatchStream
from reidjax.replicas import replicate
from reidjax.training.stage import Batch, Stage
from reidjax.training.state import Metrics, StageState, TrainState, Tree


def compile_steps(stage: Stage, seed: int) -> Callable[..., tuple[TrainState, tuple[Metrics, Array]]]:
    """A pmapped `(state, constants, batches, flags) -> state, (metrics, flags)`, with a step for each batch.

    A step with a loss or gradient that is not finite changes nothing but the counters. The flags come back
    set where any host set them: that is how hosts agree to save or stop without waiting for each other.
    """

    def several_steps(
        state: TrainState, constants: Tree, batches: Batch, flags: Array
    ) -> tuple[TrainState, tuple[Metrics, Array]]:
        def one_step(state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
            key = jax.random.fold_in(jax.random.key(seed), state.step)
            stepped, metrics = stage.step(state, constants, batch, key)
            finite = jnp.isfinite(jnp.stack(list(metrics.values()))).all()
            stepped = jax.tree.map(lambda new, old: jnp.where(finite, new, old), stepped, state)
            skipped = jnp.where(finite, 0, state.skipped_in_a_row + 1)
            counted = stepped.replace(step=state.step + 1, skipped_in_a_row=skipped)
            return counted, metrics | {"skipped_in_a_row": skipped}

        state, metrics = jax.lax.scan(one_step, state, batches)
        return state, (metrics, parallel.mean(flags) > 0)

    return parallel.pmap_step(several_steps)


def device_flags(save: bool, stop: bool) -> np.ndarray:
    """This host's stop flags, as the steps take them."""
    return np.tile(np.array([save, stop], np.float32), (jax.local_device_count(), 1))


@contextmanager
def compiling(steps: Any, stage: Stage, state: StageState, size: tuple[int, int]) -> Iterator[None]:
    """Compiles `steps` on a thread while this block prepares the stage's first round."""

    def lowered(streams: Mapping[str, BatchStream]) -> jax.stages.Lowered:
        stride = steps_per_call(stage.steps, streams, size)
        [batch] = batches(streams, range(0, stride, stride))
        return steps.lower(*replicate((state.train, state.constants)), batch, device_flags(False, False))

    with ThreadPoolExecutor(1) as meanwhile:
        if stage.steps and _gains_from_a_thread() and (host := stage.stand_in_host()) is not None:
            streams = stage.streams(host, (0,))
            # JAX keeps the program for the first call, which also meets any failure again.
            meanwhile.submit(lambda: lowered(streams).compile())
        yield


def _gains_from_a_thread() -> bool:
    """A CPU needs its cores to embed. GPU hosts share their autotuning, so they must compile in one order."""
    return parallel.platform() != "cpu" and jax.process_count() == 1


def steps_per_call(round_steps: int, streams: Mapping[str, BatchStream], size: tuple[int, int]) -> int:
    """The most steps that divide a round and whose images are quick to hand over.

    Each call costs a dispatch, and on a CPU the paging in of all its scratch memory.
    """
    step_bytes = sum(len(stream.sampler(0)) for stream in streams.values()) * math.prod(size) * 3
    budget = 2**25 if parallel.platform() == "cpu" else 2**27 * jax.device_count()
    return max(
        count for count in range(1, min(max(budget // step_bytes, 1), 20) + 1) if round_steps % count == 0
    )
