"""The wall time of each command and public function, on a small and a large input.

    python benchmarks/commands.py MODEL KEYPOINT_MODEL DATA KEYPOINT_DATA SEQUENCE

DATA has Market-1501's layout. The small input is one image or a set of 200. The large one is DATA, its
training images or its queries, and for `inspect` ten times the training images. The compilation cache starts
empty, so a small input's first and second run are both shown. Functions are timed at their second call.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import reidjax
from reidjax.data.readers.layouts import MARKET_FOLDERS, read_dataset
from reidjax.data.synthetic import write_dataset, write_keypoint_set


def timed(function, *arguments) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def commands(arguments: argparse.Namespace, scratch: Path) -> None:
    model, pose, data = arguments.model, arguments.keypoint_model, Path(arguments.data).resolve()
    small, many, train = (
        scratch / "small",
        scratch / "many" / MARKET_FOLDERS["train"],
        read_dataset(data).train.paths,
    )
    write_dataset(small, "target", train_people=5, test_people=6)
    write_keypoint_set(scratch / "poses", "target", train=0, test=200)
    many.mkdir(parents=True)
    for copy in range(10):
        for path in map(Path, train):
            (many / f"{path.stem}{copy}.jpg").symlink_to(path)
    one, stored, environment = train[0], scratch / "stored.npz", os.environ | {"XDG_CACHE_HOME": str(scratch)}

    def run(words: list) -> None:
        with tempfile.TemporaryDirectory(dir=scratch) as out:
            command = [sys.executable, "-m", "reidjax", *(str(word).replace("OUT", out) for word in words)]
            subprocess.run(command, env=environment, check=True, capture_output=True)

    search = ["search", model, "--gallery", stored, "--query"]
    rows = {
        "--help": (["--help"], [], None),
        "inspect": (["inspect"], [small], [many.parent]),
        "prepare": (["prepare", "--out", "OUT/set"], [small], [data]),
        "embed": (["embed", model, "--out", stored], [one], [data / MARKET_FOLDERS["train"]]),
        "search": (search, [one], [data / MARKET_FOLDERS["query"]]),
        "evaluate --report": (["evaluate", model, "--report", "OUT/page.html"], [small], [data]),
        "export, ONNX": (["export", model, "--format", "onnx", "--out", "OUT/model.onnx"], [], None),
        "track": (["track", model, "--out", "OUT/tracks"], None, [arguments.sequence]),
        "keypoints": (
            ["keypoints", pose, "--out", "OUT/joints.json"],
            [one],
            [data / MARKET_FOLDERS["train"]],
        ),
        "translate": (["translate", pose, "--out", "OUT/set"], [small], [data]),
        "evaluate, keypoints": (["evaluate", pose], [scratch / "poses"], [arguments.keypoint_data]),
    }
    print("| Command | Small, first | Small, second | Large |\n|---|---|---|---|")
    for name, (words, less, more) in rows.items():
        cells = ("" if rest is None else f"{timed(run, words + rest):.2f} s" for rest in (less, less, more))
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


def functions(arguments: argparse.Namespace) -> None:
    model, pose, train = (
        reidjax.load(arguments.model),
        reidjax.load(arguments.keypoint_model),
        read_dataset(arguments.data).train,
    )
    paths = train.paths[:3000]
    features, people, cameras = model.embed(paths), train.people[:3000], train.cameras[:3000]
    calls = {
        "model.embed": (1, lambda rows: model.embed(paths[rows])),
        "model.locate": (1, lambda rows: pose.locate(paths[rows])),
        "model.translate": (1, lambda rows: pose.translate(paths[rows])),
        "pseudo_labels": (100, lambda rows: reidjax.pseudo_labels(features[rows], cameras[rows])),
        "evaluate_retrieval": (
            100,
            lambda rows: reidjax.evaluate_retrieval(
                *np.stack([features[rows]] * 2), people[rows], people[rows]
            ),
        ),
        "fuse_frames": (4, lambda rows: reidjax.fuse_frames(features[rows])),
        "link_tracklets": (100, lambda rows: reidjax.link_tracklets(features[rows], cameras[rows])),
    }
    print(f"\n| Function | Few rows | Their time | {len(paths):,} rows |\n|---|---|---|---|")
    for name, (few, call) in calls.items():
        cells = (
            f"{1000 * [timed(call, slice(count)) for _ in range(2)][1]:,.1f} ms" for count in (few, None)
        )
        print(f"| `{name}` | {few} | {' | '.join(cells)} |", flush=True)
    print(f"| `load` | | {1000 * timed(reidjax.load, arguments.model):.1f} ms | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("model", "keypoint_model", "data", "keypoint_data", "sequence"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        commands(arguments, Path(scratch))
    functions(arguments)


if __name__ == "__main__":
    main()
