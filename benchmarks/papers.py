"""Table 4 of either paper, with the same steps for every row.

    python benchmarks/papers.py vitreid|adversarial SOURCE TARGET OUT [--config.a.b=VALUE ...]

A row's scores go to OUT/PAPER/ROW.json as it ends, and repeating the command goes on with the other rows.
Rows with the same network start from one source stage. The defaults suit a CPU. The papers' networks are
`--size base --input 384 128 --resnet timm/resnet50.a1_in1k`.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from reidjax import UserError, files, get_config, progress
from reidjax.api import run_training
from reidjax.data.argument import DataArgument
from reidjax.data.records import Dataset, Split
from reidjax.reid.evaluation import RetrievalEvaluation
from reidjax.reid.model import load
from reidjax.training.stage import Collapse


class Row(NamedTuple):
    title: str
    network: str
    adaptation: dict[str, Any] | None
    """The overrides of the target stage. None spends its steps on the source."""


PLAIN = {"loss.centre": 0, "augment.grayscale": 0}
HALVES = {"model.branches": "body,upper,lower"}
RESNET = {"model.pooling": "mean", "model.last_stride": 2}
STRIPES = {"model.branches": ",".join(f"stripe{number}" for number in range(1, 7)), "model.last_stride": 1}
NO_CONTEST = {"alignment.reversal": 0, "alignment.rotation": 0}
NETWORKS: dict[str, dict[str, dict[str, Any]]] = {
    "vitreid": {"resnet": RESNET | HALVES, "vit": HALVES, "vit-head": {}},
    "adversarial": {"resnet": RESNET | {"model.branches": "body"}, "resnet-pcb": RESNET | STRIPES, "vit": {}},
}
ROWS = {
    "vitreid": {
        "ssg": Row("Baseline (SSG) on a ResNet", "resnet", PLAIN),
        "vit": Row("Baseline + ViT", "vit", PLAIN),
        "head": Row("Baseline + head", "vit-head", PLAIN),
        "centre": Row("Baseline + head + centre loss", "vit-head", {"augment.grayscale": 0}),
        "full": Row("ViTReID", "vit-head", {}),
    },
    "adversarial": {
        "resnet": Row("ResNet, source only", "resnet", None),
        "vit": Row("ViT, source only", "vit", None),
        "pcb": Row("PCB, source only", "resnet-pcb", None),
        "dda": Row("DDA, read as CORAL", "vit", NO_CONTEST | {"alignment.coral": 30}),
        "adda": Row("ADDA", "vit", {"method": "adda"}),
        "dan": Row("DAN", "vit", NO_CONTEST | {"alignment.mmd": 10}),
        "full": Row("The full method", "vit", {}),
        "cameras": Row("The full method, with cameras", "vit", {"alignment.cameras": 0.3}),
    },
}
COLUMNS = {
    "vitreid": {"map": "mAP", "rank1": "Rank-1", "rank5": "Rank-5", "rank10": "Rank-10"},
    "adversarial": {"map": "mAP", "rank1": "Rank-1", "auc": "AUC", "accuracy": "Accuracy"}
    | {"recall": "Recall", "precision": "Precision", "f1": "F1"},
}


class Unscored(DataArgument):
    """Without its test images, which a run would score at every stage."""

    def dataset(self, role: str = "") -> Dataset:
        return replace(super().dataset(role), query=Split(), gallery=Split())


def settings(row: Row, arguments: argparse.Namespace) -> list[dict[str, Any]]:
    """The overrides of the row's source stage, then those of its target stage if it has one."""
    height, width = arguments.input
    shared = {"model.height": height, "model.width": width} | NETWORKS[arguments.paper][row.network]
    if row.network.startswith("resnet"):
        shared |= {"model.weights": arguments.resnet, "model.depth": None}
    shared |= {"source.passes": None, "target.passes": None, "target.steps": arguments.steps}
    source = {"source.rounds": 1, "source.steps": arguments.source_steps, "target.rounds": 0}
    source = arguments.overrides | shared | source | PLAIN
    if row.adaptation is None:
        return [source | {"source.steps": arguments.source_steps + arguments.rounds * arguments.steps}]
    target = arguments.overrides | shared | {"source.rounds": 0, "target.rounds": arguments.rounds}
    return [source, target | row.adaptation | {"model.weights": str(start_folder(row, arguments) / "model")}]


def start_folder(row: Row, arguments: argparse.Namespace) -> Path:
    return arguments.out / arguments.paper / f"source-{row.network}"


def scores(name: str, arguments: argparse.Namespace) -> dict[str, Any]:
    row, folder = ROWS[arguments.paper][name], arguments.out / arguments.paper / name
    stages, file = settings(row, arguments), folder.with_suffix(".json")
    recipe = {"size": arguments.size, "data": [arguments.source, arguments.target], "stages": stages}
    if not file.exists():
        progress.say(row.title)
        workdirs, stopped = [start_folder(row, arguments), folder][-len(stages) :], False
        for overrides, workdir in zip(stages, workdirs, strict=True):
            config = get_config(f"{arguments.paper}:{arguments.size}", overrides)
            try:
                run_training(config, Unscored(arguments.source), Unscored(arguments.target), workdir)
            except Collapse as collapse:
                progress.say(str(collapse))
                stopped = True
        model = load(folder, config.precision)
        found = RetrievalEvaluation(DataArgument(arguments.target).dataset(), model.size).score(model)
        files.write_json(file, {"recipe": recipe, "scores": found | {"stopped": stopped}})
    stored = files.read_json(file)
    if stored["recipe"] != recipe:
        raise UserError(f"{file} is of other data, steps or settings. Repeat those, or choose another OUT.")
    return stored["scores"] | (stored["scores"]["verification"] or {})


def table(arguments: argparse.Namespace) -> str:
    columns, rows = COLUMNS[arguments.paper], ROWS[arguments.paper]
    lines = [
        f"`{arguments.paper}:{arguments.size}` and `{arguments.resnet}` at {arguments.input[0]}×"
        f"{arguments.input[1]}: {arguments.source_steps} source steps, then {arguments.rounds} rounds of "
        f"{arguments.steps}.\n",
        f"| Method | {' | '.join(columns.values())} |",
        "|---" * (len(columns) + 1) + "|",
    ]
    for name in arguments.rows or rows:
        found = scores(name, arguments)
        cells = (f"{found[key]:.1f}" if key in found else "" for key in columns)
        title = rows[name].title + " (collapsed; its last good model)" * found["stopped"]
        lines.append(f"| {title} | {' | '.join(cells)} |")
    return "\n".join(lines)


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("paper", choices=ROWS)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("out", type=lambda text: Path(text).resolve())
    parser.add_argument("--rows", nargs="+", help="; ".join(", ".join(rows) for rows in ROWS.values()))
    parser.add_argument("--size", default="tiny")
    parser.add_argument("--input", type=int, nargs=2, default=(128, 64), metavar=("HEIGHT", "WIDTH"))
    parser.add_argument("--resnet", default="timm/resnet18.a1_in1k", help="its weights")
    parser.add_argument("--source-steps", type=int, default=140)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--steps", type=int, default=40, help="in each round")
    arguments, rest = parser.parse_known_args(words)
    unknown = [each for each in rest if not (each.startswith("--config.") and "=" in each)]
    if unknown := unknown + [name for name in arguments.rows or () if name not in ROWS[arguments.paper]]:
        parser.error(f"unknown options or rows: {' '.join(unknown)}")
    arguments.overrides = dict(each.removeprefix("--config.").split("=", 1) for each in rest)
    return arguments


if __name__ == "__main__":
    try:
        print(table(parse(sys.argv[1:])))
    except UserError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
