"""Exact search in a million stored embeddings, side by side with faiss's IndexFlatIP.

    python benchmarks/search.py [--images N] [--dimensions D] [--queries Q ...] [--repeats R] [--folder DIR]

Features are random unit vectors, in the file that `reidjax embed` writes. First each side maps its own file
anew, from the page cache, and searches it. Then each searches a gallery that it has open: reidjax's is
mapped, and faiss's is read into memory. Both may use all cores, and take turns. Times are medians, after a
warm-up on a few rows in which reidjax compiles. Needs 10 GB of memory, and leaves two files of 3 GB in the
folder.
"""

import argparse
import os
import statistics
import time
from pathlib import Path

import faiss
import numpy as np

from reidjax import files
from reidjax.retrieval.embeddings import Embeddings, read_embeddings, write_embeddings
from reidjax.retrieval.search import GALLERY_BLOCK, search
from reidjax.threads import slices, threaded

TOP, IDENTITY = 10, {"weights_sha256": "none: these features are random"}


def unit_vectors(count: int, dimensions: int, seed: int) -> np.ndarray:
    vectors = np.empty((count, dimensions), np.float32)

    def fill(run: slice) -> None:
        block = np.random.default_rng([seed, run.start]).random(vectors[run].shape, np.float32) - 0.5
        vectors[run] = block / np.linalg.norm(block, axis=1, keepdims=True)

    list(threaded(fill, slices(count, 4096)))
    return vectors


def write_galleries(stored: Path, indexed: Path, images: int, dimensions: int) -> None:
    features = unit_vectors(images, dimensions, seed=0)
    index = faiss.IndexFlatIP(dimensions)
    index.add(features)
    with files.writing(stored) as stream:
        write_embeddings(stream, Embeddings([f"{row:07d}.jpg" for row in range(images)], features), IDENTITY)
        faiss.write_index(index, str(indexed))
    # Writing back to the disk would otherwise run during the timings.
    os.sync()


def compare(job: str, queries: np.ndarray, open_gallery, open_index, repeats: int) -> None:
    sides = (
        lambda: [matches.rows for matches in search(queries, open_gallery(), TOP)],
        lambda: open_index().search(queries, TOP)[1],
    )
    start = time.perf_counter()
    search(queries, open_gallery()[:GALLERY_BLOCK], TOP)
    warm_up = time.perf_counter() - start
    seconds, found = ([], []), [[], []]
    for _ in range(repeats):
        for side, function in enumerate(sides):
            # The other side's idle threads spin for a while.
            time.sleep(0.1)
            start = time.perf_counter()
            found[side] = function()
            seconds[side].append(time.perf_counter() - start)
    own, peer = map(statistics.median, seconds)
    same = np.mean([np.isin(*rows) for rows in zip(*found, strict=True)])
    times = f"{own:.2f} s | {peer:.2f} s | {peer / own:.1f}× | {warm_up:.2f} s"
    print(f"| {job} | {len(queries):,} | {times} | {same:.2%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=1_000_000)
    parser.add_argument("--dimensions", type=int, default=768)
    parser.add_argument("--queries", type=int, nargs="+", default=[1, 10, 100, 1000])
    parser.add_argument("--repeats", type=int, default=3, help="1,000 queries or more run once")
    parser.add_argument("--folder", type=Path, default="runs", help="keeps the galleries for the next run")
    arguments = parser.parse_args()
    images, dimensions = arguments.images, arguments.dimensions

    stored, indexed = (arguments.folder / f"random-{images}x{dimensions}.{end}" for end in ("npz", "faiss"))
    if not stored.exists():
        write_galleries(stored, indexed, images, dimensions)

    def open_gallery() -> np.ndarray:
        return read_embeddings(stored, IDENTITY, dimensions).features

    def open_index() -> faiss.Index:
        return faiss.read_index(str(indexed), faiss.IO_FLAG_MMAP_IFC)

    gallery, index = open_gallery(), faiss.read_index(str(indexed))
    # Brings both files into the page cache.
    query = unit_vectors(1, dimensions, seed=1)
    search(query, gallery, TOP)
    open_index().search(query, TOP)

    print(f"{images:,} × {dimensions}, top {TOP}, faiss {faiss.__version__}\n")
    print("| Gallery | Queries | reidjax | faiss | Ratio | Warm-up | Same matches |\n" + "|---" * 7 + "|")
    compare("from its file", query, open_gallery, open_index, arguments.repeats)
    for count in arguments.queries:
        repeats = arguments.repeats if count < 1000 else 1
        compare("open", unit_vectors(count, dimensions, seed=1), lambda: gallery, lambda: index, repeats)


if __name__ == "__main__":
    main()
