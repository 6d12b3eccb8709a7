"""Cuts sites of awkward shapes out of a labelled training split, and prints start against finish.

    python benchmarks/sites.py DATA OUT MODEL [--shapes NAME ...] [--config.a.b=VALUE ...]

A quarter of the training people are held out, as by `holdout.py`, and score every model. Each site is cut
from the others, loses its labels, and is given to `calibrate` and to `adapt`. Repeat the command to go on.
"""

import argparse
import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import numpy as np
from holdout import held_out
from PIL import Image

from reidjax.cli import main as command
from reidjax.data.readers.layouts import read_dataset
from reidjax.data.readers.manifests import write_manifest
from reidjax.data.records import Split, members, numbered

Rng = np.random.Generator


def people(split: Split, count: int, rng: Rng) -> Split:
    return split.take(np.flatnonzero(np.isin(split.people, rng.permutation(np.unique(split.people))[:count])))


def each_person(split: Split, choose: Callable[[np.ndarray], np.ndarray]) -> Split:
    return split.take(np.concatenate([choose(rows) for rows in members(numbered(split.people, len(split)))]))


def few_images(split: Split, count: int, rng: Rng) -> Split:
    return each_person(split, lambda rows: rng.permutation(rows)[:count])


def recut(split: Split, least: float, most: float, folder: Path, rng: Rng) -> Split:
    """Each image becomes a random window of itself, whose sides are between these shares of its own."""
    paths = [str(folder / f"{row}.jpg") for row in range(len(split))]
    for old, new in zip(split.paths, paths, strict=True):
        image = Image.open(old).convert("RGB")
        sides = np.multiply(image.size, rng.uniform(least, most, 2))
        corner = (image.size - sides) * rng.random(2)
        image.resize(image.size, box=(*corner, *corner + sides)).save(new, quality=90)
    return replace(split, paths=paths)


def many_images(split: Split, folder: Path, rng: Rng) -> Split:
    """Public sets have no such people, so images repeat with a shifted box, as a detector's frames do."""
    return recut(each_person(people(split, 40, rng), lambda rows: np.resize(rows, 100)), 0.88, 1, folder, rng)


def dominant_camera(split: Split, folder: Path, rng: Rng) -> Split:
    main = numbered(split.cameras, len(split)) == np.bincount(numbered(split.cameras, len(split))).argmax()
    return split.take(
        np.append(np.flatnonzero(main), rng.permutation(np.flatnonzero(~main))[: main.sum() // 99])
    )


def many_cameras(split: Split, folder: Path, rng: Rng) -> Split:
    """Each pass of a person through a camera goes to one of several made-up cameras with that view."""
    split = people(split, 200, rng)
    real, cameras = numbered(split.cameras, len(split)), np.empty(len(split), int)
    copies = 60 // (real.max() + 1)
    for rows in split.groups(split.people):
        cameras[rows] = real[rows] * copies + rng.integers(copies)
    return replace(split, cameras=cameras)


def nobody_crossing(split: Split, folder: Path, rng: Rng) -> Split:
    return each_person(split, lambda rows: rows[split.cameras[rows] == split.cameras[rng.choice(rows)]])


def half_junk(split: Split, folder: Path, rng: Rng) -> Split:
    """Junk is enlarged scraps of pavement and clothing, as a detector's false alarms are."""
    real = people(split, 120, rng)
    junk = recut(split.take(rng.permutation(len(split))[: len(real)]), 0.15, 0.4, folder, rng)
    whom = np.append(real.people, np.full(len(junk), -1))
    return Split([*real.paths, *junk.paths], whom, np.append(real.cameras, junk.cameras))


def small(split: Split, folder: Path, rng: Rng) -> Split:
    return few_images(people(split, 52, rng), 4, rng).take(np.arange(200))


SHAPES: dict[str, Callable[[Split, Path, Rng], Split]] = {
    "5-people": lambda split, _, rng: people(split, 5, rng),
    "30-people": lambda split, _, rng: people(split, 30, rng),
    "2-images-a-person": lambda split, _, rng: few_images(split, 2, rng),
    "100-images-a-person": many_images,
    "one-dominant-camera": dominant_camera,
    "60-cameras": many_cameras,
    "nobody-crossing": nobody_crossing,
    "half-junk": half_junk,
    "200-images": small,
}


def write_site(shape: str, data: Split, folder: Path) -> Split:
    """Writes a manifest in which only the held-out people have names, and returns the labelled site."""
    splits = held_out(data)
    folder.mkdir(parents=True, exist_ok=True)
    site = splits["train"] = SHAPES[shape](splits["train"], folder, np.random.default_rng(0))
    rows = [
        (Path(path).resolve(), "" if name == "train" else person, camera, name)
        for name, split in splits.items()
        for path, person, camera in zip(split.paths, split.people, split.cameras, strict=True)
    ]
    write_manifest(folder, ("path", "person", "camera", "split"), rows)
    return site


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("model")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    arguments, overrides = parser.parse_known_args()
    data = read_dataset(arguments.data).train
    print(
        "| Site | Images | People found | Steps | Start, mAP | `calibrate` | `adapt` |",
        "|---" * 7 + "|",
        sep="\n",
    )
    for shape in arguments.shapes:
        folder = arguments.out / shape
        site, runs = write_site(shape, data, folder / "data"), {}
        for method in ("calibrate", "adapt"):
            words = [f"--config={method}", f"--target={folder / 'data'}", f"--workdir={folder / method}"]
            words += [f"--config.model.weights={arguments.model}", *(overrides if method == "adapt" else [])]
            with redirect_stdout(sys.stderr):
                assert command(["train", *words]) == 0
            runs[method] = json.loads((folder / method / "metrics.json").read_text())
        (start, calibrated), (_, adapted) = (
            [each["map"] for each in run["scores"].values()] for run in runs.values()
        )
        found, steps = runs["adapt"]["rounds"][0]["people"], runs["adapt"]["steps"]
        scores = f"{start:.1f} | {calibrated:.1f} | {adapted:.1f}"
        print(f"| {shape} | {len(site):,} | {found} | {steps} | {scores} |", flush=True)


if __name__ == "__main__":
    main()
