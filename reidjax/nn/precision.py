"""The precision policy: the dtype of matmuls, and the device that a network is written for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import jax

from reidjax import parallel
from reidjax.errors import UserError

Precision = Literal["auto", "bfloat16", "float32"]


@dataclass(frozen=True)
class Policy:
    """How a network computes. Its weights are float32 whatever this says."""

    dtype: str = "float32"
    """The dtype of the operands of matmuls and convolutions."""
    platform: str = "cpu"
    """`cpu`, `tpu`, `gpu` for CUDA, or `rocm`."""
    recompute: bool = False
    """Gradient checkpointing: the backward pass recomputes each block instead of keeping its activations."""

    @property
    def residual_dtype(self) -> str:
        """That of a transformer's residual stream. Only an accelerator gains from a narrow one."""
        return "float32" if self.platform == "cpu" else self.dtype

    @property
    def precision(self) -> jax.lax.Precision | None:
        return jax.lax.Precision.HIGHEST if self.dtype == "float32" else None


def device_policy(precision: Precision, recompute: bool = False) -> Policy:
    """The policy for this machine's devices. `auto` is bfloat16 where they have instructions for it."""
    if precision not in get_args(Precision):
        raise UserError(f"`precision` must be one of {', '.join(get_args(Precision))}, not {precision!r}.")
    platform = parallel.platform()
    capability = str(jax.local_devices()[0].compute_capability) if platform == "gpu" else ""
    # JAX calls AMD's devices `gpu` too, but they have no cuDNN, and a name for a compute capability.
    if capability.startswith("gfx"):
        platform = "rocm"
    if precision == "auto":
        precision = "bfloat16" if _has_bfloat16(platform, capability) else "float32"
    return Policy(precision, platform, recompute)


def _has_bfloat16(platform: str, capability: str) -> bool:
    if platform == "cpu":
        cpu = Path("/proc/cpuinfo")
        return cpu.exists() and "avx512_bf16" in cpu.read_text()
    if platform == "rocm":
        # CDNA from the MI200 on, and RDNA from 3 on.
        return capability.startswith(("gfx90a", "gfx94", "gfx95", "gfx11", "gfx12"))
    return platform == "tpu" or float(capability) >= 8
