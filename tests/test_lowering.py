"""Each method's step, as it is written for an accelerator, lowers for that accelerator. Nothing here runs."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from runs import BY_METHOD, SMALL

from reidjax.cli.config import read_config
from reidjax.data.domains import load_source, load_target
from reidjax.data.layouts import read_dataset
from reidjax.data.pipeline import batches
from reidjax.methods.run import method_module, typed_config
from reidjax.models.layers import Arithmetic
from reidjax.training.start import starting_model
from reidjax.training.steps import compile_steps, with_counters

# JAX promises nothing about cuDNN's calls in a stored export, and this one is not stored.
UNSTABLE = [
    jax.export.DisabledSafetyCheck.custom_call(f"__cudnn$fmhaSoftmax{way}") for way in ("", "Backward")
]


@pytest.mark.parametrize("method", BY_METHOD)
def test_a_step_lowers_for_tpu_and_cuda(method, data, trained, monkeypatch):
    # JAX asks the installed cuDNN for its version, and there is none.
    monkeypatch.setattr("jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version", lambda: 91100)
    settings = SMALL | BY_METHOD[method] | {"model.weights": trained, "source.rounds": 1}
    config = typed_config(read_config(f"{method}:tiny", {k: str(v) for k, v in settings.items()})[1])
    model = starting_model(config)
    source = load_source(read_dataset(data.source), model.encoder.size)
    target = load_target(read_dataset(data.target), model.encoder.size)

    def last_stage(encoder):
        return method_module(method).stages(config, encoder, source, target)[-1]

    stage = last_stage(model.encoder)
    state, plan, *_ = stage.begin_round(0, with_counters(stage.first_state(model)), {})
    [batch] = batches(stage.streams(plan, (0,)), range(1))
    inputs = jax.tree.map(lambda leaf: np.asarray(leaf)[None], state), batch, np.zeros((1, 2), np.float32)
    for platform, lowering in (("tpu", "tpu"), ("gpu", "cuda")):
        encoder = replace(
            model.encoder, arithmetic=Arithmetic("bfloat16", platform, recompute=platform == "gpu")
        )
        steps = jax.jit(compile_steps(last_stage(encoder), 0))
        exported = jax.export.export(steps, platforms=[lowering], disabled_checks=UNSTABLE)(*inputs)
        text = exported.mlir_module()
        assert exported.platforms == (lowering,)
        assert "bf16" in text and "all_reduce" in text and "all_gather" in text
        assert ("cudnn" in text) == (platform == "gpu")
