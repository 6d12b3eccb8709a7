"""Run by test_devices.py: three steps of each method, with every device's whole state saved after each."""

import json
import sys

import jax
import numpy as np

from reidjax import parallel
from reidjax.data.pipeline import batches
from reidjax.methods.run import plan_job, typed_config
from reidjax.training.steps import compile_steps, with_counters

runs, out = sys.argv[1:]
arrays = {}
for values, source, target in json.loads(runs):
    config = typed_config(values)
    job = plan_job(config, source, target)
    model, stage = job.model, [stage for stage in job.stages if stage.rounds][-1]
    state, plan, *_ = stage.begin_round(0, with_counters(stage.first_state(model)), {})
    state, steps = parallel.replicate(state), compile_steps(stage, 0)
    for step, batch in enumerate(batches(stage.streams(plan, (0,)), range(3))):
        state, (metrics, _) = steps(state, batch, np.zeros((jax.device_count(), 2), np.float32))
        for path, leaf in jax.tree.leaves_with_path({"state": state, "metrics": metrics}):
            arrays[f"{config.method} {step} {jax.tree_util.keystr(path)}"] = np.array(leaf, np.float32)
np.savez(out, **arrays)
