"""Images a second for training and embedding, beside the same ViT in PyTorch with timm.

    python benchmarks/train_step.py [--size tiny|small|base]

A CPU takes `tiny` and a GPU `base`. Weights and images are random, so nothing is downloaded. Both sides
use AdamW, drop-path, a BNNeck, cross-entropy and triplet loss, and the same type for products. reidjax's
figures include sampling, the copy to the device and augmentation; PyTorch's batch is already there.

Each contender has a process of its own. They compile side by side, then are timed one at a time.
"""

import argparse
import itertools
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np

SIZES = {"tiny": (192, (128, 64)), "small": (384, (256, 128)), "base": (768, (384, 128))}
PEOPLE, IMAGES, REPEATS = 256, 2048, 5
Work = Callable[[], int]
"""Does some work, waits for the device, and returns how many images that was."""


class Job(NamedTuple):
    contender: str
    task: str
    batch: int
    size: str
    dtype: str


def reidjax_work(job: Job) -> Work:
    import jax

    from reidjax import parallel
    from reidjax.data.domains import Source
    from reidjax.data.pipeline import batches
    from reidjax.methods.run import typed_config
    from reidjax.methods.supervised import SourceStage
    from reidjax.training.start import starting_model
    from reidjax.training.steps import compile_steps, steps_per_call, with_counters

    width, size = SIZES[job.size]
    shape = {"patch": 16, "width": width, "depth": 12, "heads": width // 64, "hidden": 4 * width}
    model_settings = {"weights": None, "scratch": shape, "height": size[0], "width": size[1]}
    schedule = {"rounds": 1, "steps": 10_000, "rate": 1e-4, "people": job.batch // 4}
    config = typed_config({"method": "supervised", "model": model_settings, "source": schedule})
    model = starting_model(config)
    pixels = np.random.default_rng(0).integers(256, size=(IMAGES, *size, 3), dtype=np.uint8)
    if job.task == "embed":
        return lambda: len(model.embed_together(pixels))

    source = Source(pixels, np.zeros(IMAGES, np.int32), "", np.arange(IMAGES, dtype=np.int32) % PEOPLE)
    stage = SourceStage(config, config.source, model.encoder, source)
    state = parallel.replicate(stage.begin_round(0, with_counters(stage.first_state(model)), {}).state)
    streams, steps = stage.streams({}, (0,)), compile_steps(stage, 0)
    stride = steps_per_call(stage.steps, streams, size)
    feed, wishes = (
        batches(streams, range(0, stage.steps, stride)),
        np.zeros((jax.local_device_count(), 2), np.float32),
    )
    calls = 1 if parallel.platform() == "cpu" else 5

    def train() -> int:
        nonlocal state
        for batch in itertools.islice(feed, calls):
            state, (metrics, _) = steps(state, batch, wishes)
        assert np.isfinite(metrics["loss"]).all()
        return calls * stride * job.batch

    return train


def torch_work(job: Job) -> Work:
    import timm
    import torch
    from torch.nn import functional

    device = "cuda" if torch.cuda.is_available() else "cpu"
    width, size = SIZES[job.size]
    vit = timm.create_model(f"vit_{job.size}_patch16_224", img_size=size, num_classes=0, drop_path_rate=0.1)
    head = torch.nn.Sequential(torch.nn.BatchNorm1d(width), torch.nn.Linear(width, PEOPLE, bias=False))
    parameters = [*vit.to(device).train(job.task == "train").parameters(), *head.to(device).parameters()]
    optimiser = torch.optim.AdamW(parameters, 1e-4, fused=True)
    network = torch.compile(vit) if job.contender == "torch.compile" else vit
    images = torch.randn(job.batch, 3, *size, device=device)
    labels = torch.arange(job.batch, device=device) // 4
    same, steps = labels[:, None] == labels, 10

    def forward() -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=job.dtype == "bfloat16"):
            return network(images).float()

    def work() -> int:
        for _ in range(steps):
            if job.task == "embed":
                with torch.inference_mode():
                    result = forward().sum()
                continue
            features = forward()
            distances = torch.cdist(features, features).square()
            gaps = (distances * same).amax(1) - distances.masked_fill(same, 1e9).amin(1)
            result = functional.cross_entropy(head(features), labels) + functional.softplus(gaps).mean()
            optimiser.zero_grad()
            result.backward()
            optimiser.step()
        assert result.isfinite().item()
        return steps * job.batch

    return work


def measure(job: Job, all_ready, turn) -> float:
    try:
        work = reidjax_work(job) if job.contender == "reidjax" else torch_work(job)
        work()
    finally:
        all_ready.wait()
    rates = []
    with turn:
        for _ in range(1 + REPEATS):
            start = time.perf_counter()
            rates.append(work() / (time.perf_counter() - start))
    return statistics.median(rates[1:])


def hardware() -> tuple[str, str, str]:
    from reidjax import parallel

    return parallel.platform(), parallel.describe(), parallel.product_dtype("auto")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", choices=SIZES)
    size = parser.parse_args().size
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as pool:
        platform, name, dtype = pool.submit(hardware).result()
    size = size or ("tiny" if platform == "cpu" else "base")
    rows = (
        [("train", 64), ("embed", 64)]
        if platform == "cpu"
        else [("train", 64), ("train", 256), ("embed", 256)]
    )
    rates = {}
    # Eager PyTorch has nothing to compile, and would not fit on the device beside the others.
    for wave in (("reidjax", "torch.compile"), ("eager",)):
        jobs = [Job(contender, *row, size, dtype) for contender in wave for row in rows]
        with context.Manager() as manager, ProcessPoolExecutor(len(jobs), context) as pool:
            shared = manager.Barrier(len(jobs)), manager.Lock()
            futures = {job[:3]: pool.submit(measure, job, *shared) for job in jobs}
            rates |= {key: future.result() for key, future in futures.items()}
    print(f"{size} on {name}, {dtype} products, images a second (median of {REPEATS})\n")
    print("| Task | Batch | reidjax | timm, eager | timm, torch.compile | Against eager | Against compile |")
    print("|---" * 7 + "|")
    for task, batch in rows:
        ours, eager, compiled = (rates[each, task, batch] for each in ("reidjax", "eager", "torch.compile"))
        figures = (
            f"{ours:,.0f} | {eager:,.0f} | {compiled:,.0f} | {ours / eager:.2f}× | {ours / compiled:.2f}×"
        )
        print(f"| {task} | {batch} | {figures} |")


if __name__ == "__main__":
    main()
