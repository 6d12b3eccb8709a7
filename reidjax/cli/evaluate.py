"""Score a model on a data set's query and gallery."""

import argparse
import json
from typing import Any

from reidjax.cli.options import add_data, add_model
from reidjax.cli.tables import score_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_data(parser)
    parser.add_argument("--rerank", action="store_true", help="apply k-reciprocal re-ranking")
    parser.add_argument(
        "--fuse", action="store_true", help="pool each query with its person's frames in its camera"
    )
    parser.add_argument(
        "--ap", choices=("hits", "trapezoid"), default="hits", help="the formula for AP (default: hits)"
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    parser.add_argument("--report", metavar="FILE.html", help="also write a page of curves and matches")


def run(arguments: argparse.Namespace) -> None:
    from reidjax import progress
    from reidjax.data.layouts import read_dataset
    from reidjax.inference.evaluation import Evaluation
    from reidjax.inference.model import load
    from reidjax.report.evaluation import evaluation_report
    from reidjax.report.page import check_name

    check_name(arguments.report)
    dataset = read_dataset(arguments.data, arguments.folders)
    for remark in dataset.remarks():
        progress.say(remark)
    model = load(arguments.model, arguments.precision)
    evaluation = Evaluation(dataset, model.encoder.size)
    scores = evaluation.score(model, arguments.rerank, arguments.fuse, arguments.ap)
    name = ", ".join(
        word for word, used in (("fused", arguments.fuse), ("re-ranked", arguments.rerank)) if used
    )
    print(json.dumps(scores, indent=2) if arguments.json else _text(name, scores))
    if arguments.report:
        evaluation_report(arguments.report, arguments.model, {name: scores}, evaluation)


def _text(name: str, scores: dict[str, Any]) -> str:
    text = score_table({name: scores})
    if pairs := scores["verification"]:
        text += (
            "\nVerification on {pairs:,} pairs: AUC {auc:.1f}; at a cosine of {threshold:.3f}, "
            "accuracy {accuracy:.1f}, recall {recall:.1f}, precision {precision:.1f}, F1 {f1:.1f}."
        ).format(**pairs)
    return text
