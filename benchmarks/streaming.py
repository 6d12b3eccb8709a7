"""Memory and speed of the training input, from a folder and from prepared sets of growing size.

    python benchmarks/streaming.py market1501 --copies 1 10

Each copy lists the training images again, as new people. Each case runs in a process of its own, and takes
batches of 16 people × 4 images from Grain. No model is trained. CPU time includes that of Grain's worker
processes, and peak memory does not.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from reidjax.data.prepared import write_prepared
from reidjax.data.readers.layouts import read_dataset

SIZE, PEOPLE, IMAGES, STEPS_PER_CALL = (128, 64), 16, 4, 10


def peak() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB"


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def prepare(data: str, copies: int, folder: Path) -> None:
    train = read_dataset(data).train
    assert train.people is not None and train.cameras is not None
    records = [
        {"image": path, "person": f"{copy}-{person}", "camera": camera}
        for copy in range(copies)
        for path, person, camera in zip(train.paths, train.people, train.cameras, strict=True)
    ]
    start = time.perf_counter()
    dataset = read_dataset({"train": records})
    listed = time.perf_counter()
    write_prepared(dataset, folder)
    print(
        f"{len(dataset.train):,} images: records read in {listed - start:.2f} s, "
        f"prepared in {time.perf_counter() - listed:.1f} s, peak {peak()}"
    )


def feed(title: str, data: str | Path, steps: int, held: bool) -> None:
    os.environ["REIDJAX_HOLD_MB"] = str(2**20 * held)
    from reidjax.data.domains import load_source
    from reidjax.data.pipeline import batches
    from reidjax.data.sampling import BatchStream, by_identity

    start = time.perf_counter()
    source = load_source(read_dataset(data), SIZE)
    ready, cpu = time.perf_counter(), cpu_seconds()
    sampler = by_identity(source.people, source.cameras, PEOPLE, IMAGES, (0,))
    for _ in batches(
        {"source": BatchStream(sampler, {"images": source.pixels})}, range(0, steps, STEPS_PER_CALL)
    ):
        pass
    rate = steps * PEOPLE * IMAGES / (time.perf_counter() - ready)
    cost = 1e6 * (cpu_seconds() - cpu) / (steps * PEOPLE * IMAGES)
    print(
        f"{title}, {'held' if held else 'streamed'}, {len(source):,} images: ready in {ready - start:.2f} s, "
        f"{rate:,.0f} images/s, {cost:.1f} µs of CPU each, peak {peak()}"
    )


def apart(function: Callable[..., None], *arguments: object) -> None:
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit(process.exitcode)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder with people and cameras")
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--steps", type=int, default=2000)
    arguments = parser.parse_args()
    apart(feed, "folder", arguments.data, arguments.steps, True)
    with tempfile.TemporaryDirectory() as scratch:
        for copies in arguments.copies:
            folder = Path(scratch, str(copies))
            apart(prepare, arguments.data, copies, folder)
            for held in (False, True) if copies == 1 else (False,):
                apart(feed, "prepared", folder, arguments.steps, held)


if __name__ == "__main__":
    main()
