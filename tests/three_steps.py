"""Run by test_devices.py: three steps of each method, with every device's whole state saved after each."""

import json
import sys

import jax
import numpy as np
from runs import last_stage, typed_config

from reidjax.data.pipeline import batches
from reidjax.replicas import replicate
from reidjax.training.steps import compile_steps

runs, out = sys.argv[1:]
arrays = {}
for values, source, target in json.loads(runs):
    config = typed_config(values)
    stage, (state, constants, host) = last_stage(config, source, target)
    (state, constants), steps = replicate((state, constants)), compile_steps(stage, 0)
    for step, batch in enumerate(batches(stage.streams(host, (0,)), range(3))):
        state, (metrics, _) = steps(state, constants, batch, np.zeros((jax.device_count(), 2), np.float32))
        for path, leaf in jax.tree.leaves_with_path({"state": state, "metrics": metrics}):
            arrays[f"{config.method} {step} {jax.tree_util.keystr(path)}"] = np.array(leaf, np.float32)
np.savez(out, **arrays)
