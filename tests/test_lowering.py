"""Each method's step, as it is written for an accelerator, lowers for that accelerator. Nothing here runs."""

import jax
import numpy as np
import pytest
from runs import BY_METHOD, config

from reidjax.data.pipeline import batches
from reidjax.methods.run import plan_job, typed_config
from reidjax.models.layers import Arithmetic
from reidjax.training.steps import compile_steps, with_counters

# JAX promises nothing about cuDNN's calls in a stored export, and this one is not stored.
UNSTABLE = [
    jax.export.DisabledSafetyCheck.custom_call(f"__cudnn$fmhaSoftmax{way}") for way in ("", "Backward")
]


@pytest.mark.parametrize("method", [*BY_METHOD, "regcyclegan"])
def test_a_step_lowers_for_tpu_and_cuda(method, request, monkeypatch):
    # JAX asks the installed cuDNN for its version, and there is none.
    monkeypatch.setattr("jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version", lambda: 91100)
    reid = method in BY_METHOD
    start, sets = map(request.getfixturevalue, ("trained", "data") if reid else ("keypoint_run", "poses"))

    def last_stage():
        job = plan_job(typed_config(config(method, start, {"source.rounds": 1})), *sets)
        return [stage for stage in job.stages if stage.rounds][-1], job.model

    stage, model = last_stage()
    state, plan, *_ = stage.begin_round(0, with_counters(stage.first_state(model)), {})
    [batch] = batches(stage.streams(plan, (0,)), range(1))
    inputs = jax.tree.map(lambda leaf: np.asarray(leaf)[None], state), batch, np.zeros((1, 2), np.float32)
    for platform, lowering in (("tpu", "tpu"), ("gpu", "cuda")):
        arithmetic = Arithmetic("bfloat16", platform, recompute=platform == "gpu")
        monkeypatch.setattr("reidjax.training.start.arithmetic", lambda *_, fixed=arithmetic: fixed)
        steps = jax.jit(compile_steps(last_stage()[0], 0))
        exported = jax.export.export(steps, platforms=[lowering], disabled_checks=UNSTABLE)(*inputs)
        text = exported.mlir_module()
        assert exported.platforms == (lowering,)
        assert "bf16" in text and "all_reduce" in text and "all_gather" in text
        assert ("cudnn" in text) == (platform == "gpu" and reid)
        assert ("stablehlo.convolution" in text) != reid
