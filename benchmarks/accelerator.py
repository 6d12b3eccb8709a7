"""Every benchmark for an accelerator, the most valuable first, within 25 minutes.

    python benchmarks/accelerator.py SOURCE TARGET OUT [--jobs NAME ...] [--config.a.b=VALUE ...]

Each job's result goes to OUT/NAME.md as it ends. A job is stopped at its share of the time, and repeating the
command goes on with those that have no result. `--size tiny` and a few overrides rehearse it on a CPU.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
# Seconds to save a checkpoint in, after which a job that was asked to stop is killed.
GRACE = 15
MINUTES = {"speed": 5.5, "adapt": 8, "dinov2": 5, "vitreid": 4, "rounds": 1}
RUNS = {
    "adapt": ("adapt", {}),
    "dinov2": ("adapt", {"model.weights": "facebook/dinov2-base", "model.height": 224, "model.width": 112}),
    # Shortened from the paper's 120 epochs a stage, at a learning rate that suits so few steps.
    "vitreid": (
        "vitreid",
        {"source.rounds": 1, "source.passes": "none", "source.steps": 600, "source.rate": 8e-3}
        | {"target.rounds": 8, "target.steps": 100, "target.rate": 8e-3},
    ),
}


def python(words: list, deadline: float) -> str:
    """What the program printed. At the deadline it gets SIGTERM, on which a run saves a checkpoint."""
    limit = [f"--kill-after={GRACE}", f"{max(1, deadline - time.monotonic()):.0f}"]
    return subprocess.check_output(["timeout", *limit, sys.executable, *map(str, words)], text=True)


def train(name: str, method: str, settings: dict, arguments: argparse.Namespace, deadline: float) -> Path:
    words = ["-m", "reidjax", "train", f"--config={method}:{arguments.size}", "--source", arguments.source]
    words += ["--target", arguments.target] if method != "supervised" else []
    own = [f"--config.{key}={value}" for key, value in settings.items()]
    shared = [each for each in arguments.overrides if method != "supervised" or ".model." in each]
    python([*words, "--workdir", arguments.out / name, *own, *shared], deadline)
    return arguments.out / name


def result(name: str, arguments: argparse.Namespace) -> str:
    began = time.monotonic()
    deadline = began + 60 * MINUTES[name] * arguments.stretch
    if name == "rounds":
        return python([HERE / "rounds.py", "--rounds=3"], deadline)
    if name == "speed":
        model = train("start", "supervised", {"source.rounds": 0}, arguments, deadline)
        options = f"--size={arguments.size}", f"--turns={arguments.turns}"
        return python([HERE / "speed.py", model, arguments.target, *options], deadline)
    resumed = (arguments.out / name).exists()
    metrics = json.loads((train(name, *RUNS[name], arguments, deadline) / "metrics.json").read_text())
    seconds = time.monotonic() - began
    rows = {title: f"{each['map']:.1f} / {each['rank1']:.1f}" for title, each in metrics["scores"].items()}
    rows |= {"devices": metrics["devices"], "resumed": resumed, "seconds": round(seconds)}
    if not resumed:
        # What the loop did not time is start-up, and the moment that the report takes.
        outside = seconds - metrics["seconds"]
        rows["seconds to the first steps' end, at most"] = round(outside + metrics["seconds_to_first_steps"])
        rows["share in steps"] = f"{metrics['share_in_steps'] * metrics['seconds'] / seconds:.0%}"
    return "| Figure | Value |\n|---|---|\n" + "".join(
        f"| {key} | {value} |\n" for key, value in rows.items()
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("out", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=MINUTES, default=list(MINUTES))
    parser.add_argument("--size", default="base")
    parser.add_argument("--turns", type=int, default=3, help="of each contender in `speed`")
    parser.add_argument("--stretch", type=float, default=1, help="a factor on each job's time limit")
    arguments, overrides = parser.parse_known_args()
    arguments.overrides = overrides
    arguments.out.mkdir(parents=True, exist_ok=True)
    unfinished = 0
    for name in arguments.jobs:
        file = arguments.out / f"{name}.md"
        try:
            if not file.exists():
                file.write_text(result(name, arguments))
            print(f"## {name}\n\n{file.read_text()}", flush=True)
        except subprocess.CalledProcessError as error:
            print(f"## {name}\n\n{error.output}\nUnfinished, with status {error.returncode}.\n", flush=True)
            unfinished = 1
    return unfinished


if __name__ == "__main__":
    sys.exit(main())
