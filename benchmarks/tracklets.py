"""Gives Market-1501's training images tracklets, which are derived from its labels.

    python benchmarks/tracklets.py MARKET OUT

A tracklet is a person's frames in one video of one camera, up to a gap of 20 s. OUT gets a manifest in which
the training images have cameras, tracklets and times, and no people.
"""

import argparse
import re
from pathlib import Path

import numpy as np

from reidjax.data.readers.layouts import read_dataset
from reidjax.data.readers.manifests import COLUMNS, write_manifest

FRAME_RATE, GAP_SECONDS = 25, 20
# A camera's videos go on one clock, this far apart.
VIDEO_SECONDS = 100_000


def seconds(path: str) -> float:
    video, frame = re.search(r"_c\ds(\d)_(\d+)_", Path(path).resolve().name).groups()
    return int(video) * VIDEO_SECONDS + int(frame) / FRAME_RATE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("market")
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    dataset, rows = read_dataset(arguments.market), []
    train, times = dataset.train, np.array([seconds(path) for path in dataset.train.paths])
    for seen in train.groups(train.people):
        seen = seen[np.argsort(times[seen], kind="stable")]
        for run in np.split(seen, np.flatnonzero(np.diff(times[seen]) > GAP_SECONDS) + 1):
            rows += [(train.paths[row], "", train.cameras[row], run[0], times[row], "train") for row in run]
    for name in ("query", "gallery"):
        split = getattr(dataset, name)
        rows += [(*each, "", 0, name) for each in zip(split.paths, split.people, split.cameras, strict=True)]
    arguments.out.mkdir(parents=True)
    write_manifest(arguments.out, COLUMNS, [(Path(path).resolve(), *rest) for path, *rest in rows])


if __name__ == "__main__":
    main()
