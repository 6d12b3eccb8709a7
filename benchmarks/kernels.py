"""Times each of reidjax's CPU kernels against the library's own, within the network that uses it.

    python benchmarks/kernels.py

Each pass over a batch runs inside a loop, as reidjax runs it. The contenders take turns.
"""

import functools
import itertools
import statistics
import time
from contextlib import ExitStack
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp

from reidjax.backbones.protocol import Window
from reidjax.backbones.vit import ViTConfig
from reidjax.keypoints.networks.unet import UNet
from reidjax.nn.precision import device_policy

POLICY, TURNS, STEPS = device_policy("auto"), 5, 2
FLAX_NORM = functools.partial(nn.LayerNorm, use_fast_variance=False)
LIBRARY = {
    "ViT": {
        "matmul": (
            "reidjax.nn.cpu_kernels.matmul",
            lambda x, kernel, dtype: jnp.dot(
                x.astype(dtype), kernel.astype(dtype), preferred_element_type=jnp.float32
            ),
        ),
        "batched_matmul": ("reidjax.nn.cpu_kernels.batched_matmul", jnp.matmul),
        "LayerNorm": ("reidjax.backbones.vit.LayerNorm", FLAX_NORM),
        "gelu": ("reidjax.backbones.vit.gelu", functools.partial(nn.gelu, approximate=False)),
    },
    "UNet": {
        "convolve": (
            "reidjax.nn.cpu_kernels.convolve",
            lambda x, kernel, _: jax.lax.conv_general_dilated(
                x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
            ),
        ),
        "LayerNorm": ("reidjax.keypoints.networks.unet.LayerNorm", FLAX_NORM),
    },
}


def compiled(name: str, task: str):
    """The networks and batches of `adapt:tiny` and of `regcyclegan:tiny`'s joint stage."""
    if name == "ViT":
        network = ViTConfig(patch=16, width=192, depth=8, heads=3, hidden=768).network((10, 5), POLICY)
        shape, extra = (64, 160, 80, 3), [[Window()]]
    else:
        network, shape, extra = UNet(14, (32, 64, 96, 128), POLICY), (8, 128, 64, 3), []
    images = jax.random.normal(jax.random.key(0), shape)
    variables = jax.jit(lambda: network.init(jax.random.key(0), images[:1], *extra))()

    def loss(variables, images):
        return sum(
            jnp.square(each).mean() for each in jax.tree.leaves(network.apply(variables, images, *extra))
        )

    def steps(variables, images):
        def step(_, variables):
            return jax.tree.map(
                lambda old, slope: old - 1e-4 * slope, variables, jax.grad(loss)(variables, images)
            )

        return jax.lax.fori_loop(0, STEPS, step, variables)

    def forward(variables, images):
        blocks = images.reshape(4, -1, *shape[1:])
        return jax.lax.map(lambda block: loss(variables, block), jnp.concatenate([blocks] * STEPS))

    work = steps if task == "train" else forward
    return functools.partial(jax.jit(work).lower(variables, images).compile(), variables, images)


def main() -> None:
    print(f"| Network, in {POLICY.dtype} | With the library's | ms a step | Over reidjax's: median | Range |")
    print("|---|---|---|---|---|")
    for (name, swaps), task in itertools.product(LIBRARY.items(), ("train", "infer")):
        contenders = {}
        for kernel, swap in {"nothing": None, **swaps}.items():
            with ExitStack() as stack:
                if swap:
                    stack.enter_context(mock.patch(*swap))
                contenders[kernel] = compiled(name, task)
        seconds = {kernel: [] for kernel in contenders}
        for _ in range(TURNS):
            for kernel, work in contenders.items():
                start = time.perf_counter()
                jax.block_until_ready(work())
                seconds[kernel].append((time.perf_counter() - start) / STEPS)
        for kernel, own in seconds.items():
            ratios = [theirs / ours for theirs, ours in zip(own, seconds["nothing"], strict=True)]
            print(
                f"| {name}, {task} | {kernel} | {1000 * statistics.median(own):.0f} "
                f"| {statistics.median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f} |"
            )


if __name__ == "__main__":
    main()
