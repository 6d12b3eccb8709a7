"""The time of a round of `adapt` outside its steps and its embedding, on features of Market-1501's size.

    python benchmarks/rounds.py [CHECKOUT ...] [--width 768] [--rounds 4]

Each CHECKOUT is a folder with a version of reidjax, by default this one. It runs `reidjax train` on stamps of
16×16 pixels with a network of one block and one step a round. Embedding is replaced by a table of synthetic
features, three branches of `--width`, and a round is the time from one such call to the next.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

IMAGES, PEOPLE, CAMERAS = 12_936, 751, 6


def write_site(folder: Path, width: int) -> None:
    """Spectra fall off as real features' do. Each image holds its row number in its first pixel."""
    rng, size = np.random.default_rng(0), 3 * width
    people, cameras = rng.integers(PEOPLE, size=IMAGES), rng.integers(CAMERAS, size=IMAGES)

    def spread(count: int) -> np.ndarray:
        axes = rng.standard_normal((512, size), np.float32) / np.sqrt(np.arange(10, 522, dtype="f"))[:, None]
        return rng.standard_normal((count, 512), np.float32) @ axes

    features = spread(PEOPLE)[people] + 0.5 * spread(CAMERAS)[cameras] + 1.5 * spread(IMAGES)
    np.save(folder / "features.npy", features.reshape(IMAGES, 3, width))
    for row, camera in enumerate(cameras):
        (place := folder / "crops" / str(camera)).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (16, 16), (*divmod(row, 256), 0)).save(place / f"{row}.png")


def measure(folder: Path, rounds: int) -> None:
    import reidjax
    from reidjax.cli import main

    features, calls = np.load(folder / "features.npy"), []
    shape = {"patch": 8, "width": features.shape[-1], "depth": 1, "heads": 1, "hidden": 8}
    settings = {f"model.scratch.{name}": value for name, value in shape.items()}
    settings |= {"model.weights": "none", "model.depth": "none", "model.height": 16, "model.width": 16}
    settings |= {"target.steps": 1, "target.people": 2, "target.full_rate_images": 0}
    work = Path(tempfile.mkdtemp(dir=folder))

    def train(rounds: int) -> Path:
        words = ["train", f"--target={folder / 'crops'}", "--target-folders=cameras"]
        words += [f"--workdir={work / str(rounds)}", f"--config.target.rounds={rounds}"]
        assert main([*words, *(f"--config.{name}={value}" for name, value in settings.items())]) == 0
        return work / str(rounds)

    def look_up(model, pixels, before_neck=False):
        calls.append(time.perf_counter())
        return features[np.asarray(pixels)[:, 0, 0, :2].astype(int) @ [256, 1]]

    type(reidjax.load(train(0))).embed_together = look_up
    train(rounds + 1)
    print(json.dumps(np.diff(calls[: rounds + 1]).tolist()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkouts", nargs="*", type=Path, default=[Path(__file__).parents[1]])
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        return measure(arguments.measure, arguments.rounds)
    print("| Checkout | First round, with compiling | Later rounds: median | Range |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        write_site(Path(folder), arguments.width)
        for checkout in arguments.checkouts:
            words = [sys.executable, __file__, f"--measure={folder}", f"--rounds={arguments.rounds}"]
            printed = subprocess.check_output(words, env=os.environ | {"PYTHONPATH": str(checkout)})
            first, *later = json.loads(printed.splitlines()[-1])
            figures = f"{statistics.median(later):.1f} s | {min(later):.1f} to {max(later):.1f}"
            print(f"| {checkout.name} | {first:.1f} s | {figures} |", flush=True)


if __name__ == "__main__":
    main()
