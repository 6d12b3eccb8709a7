"""Time and peak memory of clustering, re-ranking and scoring, at and far beyond Market-1501's size.

    python benchmarks/retrieval.py [CASE ...]

Features are synthetic: people with a few images from each of six cameras, noisy enough that neighbourhoods
overlap. Each case runs once in a fresh process, so its time includes compiling and its memory all imports.
"""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

# The job, the number of queries, the number of other images, and the dimensions.
CASES = {
    "cluster-1x": ("cluster", 0, 12_936, 192),
    "cluster-10x": ("cluster", 0, 129_360, 192),
    "cluster-300k": ("cluster", 0, 300_000, 192),
    "cameras-1x": ("cluster by camera", 0, 12_936, 192),
    "identical": ("cluster identical crops", 0, 20_000, 192),
    "near-identical": ("cluster near-identical crops", 0, 20_000, 192),
    "score-1x": ("score", 3_368, 15_913, 192),
    "score-10x": ("score", 33_680, 159_130, 192),
    "rerank-1x": ("re-rank and score", 3_368, 15_913, 192),
    "rerank-10x": ("re-rank and score", 33_680, 159_130, 192),
    "rerank-msmt17": ("re-rank and score", 11_659, 82_161, 768),
}


def synthetic_features(count: int, dimensions: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Real features lie near a space of few dimensions, which is what makes their neighbourhoods overlap."""
    rng, inner = np.random.default_rng(0), 32
    people, cameras = rng.integers(count // 20, size=count), rng.integers(6, size=count)
    points = rng.normal(size=(count // 20, inner))[people] + 0.3 * rng.normal(size=(6, inner))[cameras]
    points += 0.7 * rng.normal(size=points.shape)
    return points.astype(np.float32) @ rng.standard_normal((inner, dimensions), np.float32), people, cameras


def measure(job: str, queries: int, images: int, dimensions: int) -> str:
    from reidjax import evaluate_retrieval, pseudo_labels

    features, people, cameras = synthetic_features(queries + images, dimensions)
    if job.endswith("identical crops"):
        # Five crops in the middle are everyone's nearest neighbours, so that all pairs lie within eps.
        spread = np.where(np.arange(images) < 5, 0.001, 0.01).astype(np.float32)[:, None]
        noise = np.random.default_rng(1).standard_normal(features.shape, np.float32)
        features = 1 + spread * noise * ("near" in job)
    start = time.perf_counter()
    if queries:
        halves = [half for each in (features, people, cameras) for half in np.split(each, [queries])]
        result = f"mAP {evaluate_retrieval(*halves, rerank='re-rank' in job).map:.1f}"
    else:
        result = f"{pseudo_labels(features, cameras if 'camera' in job else None).max() + 1:,} clusters"
    seconds, peak = (
        time.perf_counter() - start,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    )
    size = f"{queries:,} × {images:,}" if queries else f"{images:,}"
    return f"| {job} | {size} | {dimensions} | {seconds:.1f} s | {peak:.2f} GB | {result} |"


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(CASES):
        sys.exit(f"There is no case {min(unknown)}. The cases are {', '.join(CASES)}.")
    print("| Job | Images | Dimensions | Time | Peak memory | Result |\n" + "|---" * 6 + "|")
    for name in sys.argv[1:] or CASES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(pool.submit(measure, *CASES[name]).result(), flush=True)


if __name__ == "__main__":
    main()
