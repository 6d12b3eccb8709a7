"""Images a second beside the same ViT in PyTorch with timm, and beside the limit of the hardware.

    python benchmarks/speed.py MODEL DATA [--size tiny|small|base] [--tasks TASK ...]

`make demo` leaves a MODEL and DATA in runs/demo and runs/demo/data/target. The tasks are:

train             All 12 blocks with random weights: `tiny` on a CPU, `base` on a GPU. Both sides use AdamW, a
                  BNNeck, cross-entropy, triplet loss and one type for products. reidjax samples, gathers
                  and augments, while PyTorch's batch is already there.
train from files  PyTorch reads and augments DATA's images in a DataLoader, as ReID libraries do. reidjax
                  decodes them once before a run, so it does what it does in `train`.
embed             That ViT's forward pass.
folder            MODEL on DATA's query and gallery, from the files to the features, which are then scored.
                  On a CPU, reidjax's ONNX exports and timm exported to int8 take part. A turn there has the
                  first 1,280 files, and then reidjax and the int8 routes embed all files once, for the mAP.

The limit is the rate of one large matrix product over the operations in the ViT's products. Each contender
has a process of its own. They compile side by side, then take turns. A ratio is the median over the
turns, with its range.
"""

import argparse
import importlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from threading import BrokenBarrierError

import numpy as np
from speed_jobs import EXPORTS, SIZES, Job

import reidjax
from reidjax.data.readers.layouts import read_dataset
from reidjax.files import read_json
from reidjax.model_folder import CARD, find_model
from reidjax.reid.model import ReidCard

PEERS = ("eager", "torch.compile")
CONTENDERS = ("reidjax", *PEERS)
ROUTES = (*CONTENDERS, *EXPORTS, "timm int8")
SCORED = ("reidjax", "ONNX int8", "timm int8")
TASKS = ("train", "train from files", "embed", "folder")
CONTEXT = multiprocessing.get_context("spawn")


def measure(job: Job, place: int, barrier, turns: int) -> list[float]:
    """The contenders take turns, so that a slow spell of the machine meets them all."""
    try:
        ours = job.contender in ("reidjax", *EXPORTS)
        module = importlib.import_module("speed_reidjax" if ours else "speed_torch")
        work, rates = module.work(job), []
        work()
        for turn in range(turns * barrier.parties):
            barrier.wait()
            if turn % barrier.parties == place:
                start = time.perf_counter()
                rates.append(work() / (time.perf_counter() - start))
        barrier.wait()
        return rates
    except BaseException:
        barrier.abort()
        raise


def side_by_side(jobs: list[Job], turns: int) -> dict[tuple, np.ndarray]:
    with CONTEXT.Manager() as manager, ProcessPoolExecutor(len(jobs), CONTEXT) as pool:
        barrier = manager.Barrier(len(jobs))
        futures = {
            job[:3]: pool.submit(measure, job, place, barrier, turns) for place, job in enumerate(jobs)
        }
        # The others fail too, for the broken barrier, which says nothing of the cause.
        for future in sorted(
            futures.values(), key=lambda each: isinstance(each.exception(), BrokenBarrierError)
        ):
            future.result()
        return {key: np.array(future.result()) for key, future in futures.items()}


def together(rows: list[tuple[str, int]], platform: str) -> list[list[tuple[str, int]]]:
    """The rows that compile side by side. A device has room for one training task and both others."""
    shared = [] if platform == "cpu" else [rows[0], *(row for row in rows[1:] if "train" not in row[0])]
    return [shared] * bool(shared) + [[row] for row in rows if row not in shared]


def ratio(ours: np.ndarray, theirs: np.ndarray) -> str:
    ratios = ours / theirs
    return f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"


def hardware() -> tuple[str, str, str, float]:
    return importlib.import_module("speed_reidjax").hardware()


def operations(job: Job) -> float:
    """In the products for one image: a block has 12 width² weights, and attention two products of its own."""
    (width, size), depth, patch = SIZES[job.size], 12, 16
    if job.task == "folder":
        card = ReidCard(**read_json(find_model(job.model) / CARD))
        shape, size = card.architecture.backbone, (card.preprocessing.height, card.preprocessing.width)
        width, depth, patch = shape.width, shape.depth, shape.patch
    tokens = 1 + size[0] * size[1] // patch**2
    forward = 2 * tokens * width * (3 * patch**2 + depth * (12 * width + 2 * tokens))
    return forward * (3 if job.task.startswith("train") else 1)


def export(model: str, scratch: Path, routes: tuple[str, ...]) -> None:
    forms = {"timm": ["--format=timm"]}
    forms |= {each: ["--format=onnx", f"--precision={EXPORTS[each]}"] for each in routes if each in EXPORTS}
    for name, options in forms.items():
        words = ["export", model, *options, "--out", scratch / name]
        subprocess.run([sys.executable, "-m", "reidjax", *words], check=True, stdout=sys.stderr)


def print_routes(rates: dict[str, np.ndarray], features: dict[str, np.ndarray], query, gallery) -> None:
    peer = max(PEERS, key=lambda each: np.median(rates[each]))
    labels, shared = (query.people, gallery.people, query.cameras, gallery.cameras), len(features[peer])
    print(f"\n| `folder` by | Images a second | × {peer}, timm's faster | Least cosine to it | mAP |")
    print("|---" * 5 + "|")
    for route, rows in features.items():
        cosine, score = (rows[:shared] * features[peer]).sum(1).min(), ""
        if len(rows) == len(query) + len(gallery):
            score = f"{reidjax.evaluate_retrieval(*np.split(rows, [len(query)]), *labels).map:.2f}"
        speed = f"{np.median(rates[route]):,.0f} | {ratio(rates[route], rates[peer])}"
        print(f"| {route} | {speed} | {cosine:.5f} | {score} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--size", choices=SIZES)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--files", type=int, default=1280, help="in a turn of `folder` on a CPU")
    arguments = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    with ProcessPoolExecutor(1, CONTEXT) as pool:
        platform, name, dtype, peak = pool.submit(hardware).result()
    size, large = (arguments.size or "tiny", 64) if platform == "cpu" else (arguments.size or "base", 256)
    rows = [("train", 64), ("train", large), ("train from files", 64), ("embed", large), ("folder", large)]
    rows = [row for row in dict.fromkeys(rows) if row[0] in arguments.tasks]
    dataset = read_dataset(arguments.data)
    files = [*dataset.query.paths, *dataset.gallery.paths]
    routes, timed = (ROUTES, files[: arguments.files]) if platform == "cpu" else (CONTENDERS, files)
    with tempfile.TemporaryDirectory() as folder:
        scratch, rates = Path(folder), {}

        def job(contender: str, task: str, batch: int) -> Job:
            paths = timed if task == "folder" else list(dataset.train.paths)
            return Job(contender, task, batch, size, dtype, arguments.model, paths, scratch)

        if "folder" in arguments.tasks:
            export(arguments.model, scratch, routes)
        print(f"{size} on {name}, {dtype} products at {peak / 1e12:.2f} TFLOP/s, images a second\n")
        print(
            "| Task | Batch | reidjax | timm, eager | `torch.compile` | × eager | × compile | Of the limit |"
        )
        print("|---" * 8 + "|")
        for group in together(rows, platform):
            jobs = [
                job(each, *row) for row in group for each in (routes if row[0] == "folder" else CONTENDERS)
            ]
            rates |= side_by_side(jobs, arguments.turns)
            for task, batch in group:
                own = [rates[each, task, batch] for each in CONTENDERS]
                ratios, own = [ratio(own[0], peer) for peer in own[1:]], np.median(own, axis=1)
                limit = f"{own[0] * operations(job('reidjax', task, batch)) / peak:.0%}"
                cells = [task, str(batch), *(f"{rate:,.0f}" for rate in own), *ratios, limit]
                print(f"| {' | '.join(cells)} |", flush=True)
        if "folder" in arguments.tasks:
            if timed != files:
                side_by_side([job(each, "folder", large)._replace(paths=files) for each in SCORED], 1)
            features = {each: np.load(scratch / f"{each}.npy") for each in routes}
            by_route = {each: rates[each, "folder", large] for each in routes}
            print_routes(by_route, features, dataset.query, dataset.gallery)


if __name__ == "__main__":
    main()
