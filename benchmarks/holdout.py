"""Makes a data set to tune on out of a training split alone, so that no test label shapes a setting.

    python benchmarks/holdout.py DATA OUT [--share 0.25]

A share of the training people become the query (one image per person and camera) and the gallery.
OUT holds links in Market-1501's layout.
"""

import argparse
from pathlib import Path

import numpy as np

from reidjax.data.readers.layouts import MARKET_FOLDERS, read_dataset
from reidjax.data.records import Split


def held_out(train: Split, share: float = 0.25) -> dict[str, Split]:
    people = np.random.default_rng(0).permutation(np.unique(train.people))
    scored = np.isin(train.people, people[: round(share * len(people))])
    first = np.isin(np.arange(len(train)), [rows[0] for rows in train.groups(train.people)])
    kept = {"train": ~scored, "query": scored & first, "gallery": scored & ~first}
    return {name: train.take(np.flatnonzero(rows)) for name, rows in kept.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--share", type=float, default=0.25)
    arguments = parser.parse_args()
    for name, split in held_out(read_dataset(arguments.data).train, arguments.share).items():
        folder = arguments.out / MARKET_FOLDERS[name]
        folder.mkdir(parents=True)
        for row, (path, person, camera) in enumerate(
            zip(split.paths, split.people, split.cameras, strict=True)
        ):
            (folder / f"{person:04d}_c{camera}_{row:06d}{Path(path).suffix}").symlink_to(Path(path).resolve())


if __name__ == "__main__":
    main()
