"""Makes a data set to tune on out of a training split alone, so that no test label shapes a setting.

    python benchmarks/holdout.py DATA OUT [--share 0.25]

A share of the training people become the query (one image per person and camera) and the gallery.
OUT holds links in Market-1501's layout.
"""

import argparse
from pathlib import Path

import numpy as np

from reidjax.data.readers.layouts import MARKET_FOLDERS, read_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--share", type=float, default=0.25)
    arguments = parser.parse_args()
    train = read_dataset(arguments.data).train
    people = np.random.default_rng(0).permutation(np.unique(train.people))
    held_out, queried = set(people[: round(arguments.share * len(people))]), set()
    for folder in MARKET_FOLDERS.values():
        (arguments.out / folder).mkdir(parents=True)
    for index, (path, person, camera) in enumerate(
        zip(train.paths, train.people, train.cameras, strict=True)
    ):
        split = "train" if person not in held_out else "gallery" if (person, camera) in queried else "query"
        queried.add((person, camera))
        name = f"{person:04d}_c{camera}_{index:06d}{Path(path).suffix}"
        (arguments.out / MARKET_FOLDERS[split] / name).symlink_to(Path(path).resolve())


if __name__ == "__main__":
    main()
