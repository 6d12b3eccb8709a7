"""Score a model on a data set's query and gallery."""

import argparse
import json

from reidjax.cli.options import add_model
from reidjax.cli.tables import score_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--rerank", action="store_true", help="apply k-reciprocal re-ranking")
    parser.add_argument(
        "--fuse", action="store_true", help="pool each query with its person's frames in its camera"
    )
    parser.add_argument(
        "--ap", choices=("hits", "trapezoid"), default="hits", help="the formula for AP (default: hits)"
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")


def run(arguments: argparse.Namespace) -> None:
    from reidjax.data.layouts import read_dataset
    from reidjax.inference.evaluation import Evaluation
    from reidjax.inference.model import load

    dataset, model = read_dataset(arguments.data), load(arguments.model, arguments.precision)
    scores = Evaluation(dataset, model.encoder.size).score(
        model, arguments.rerank, arguments.fuse, arguments.ap
    )
    if arguments.json:
        print(json.dumps(scores, indent=2))
        return
    name = ", ".join(
        word for word, used in (("fused", arguments.fuse), ("re-ranked", arguments.rerank)) if used
    )
    print(score_table({name: scores}))
    if pairs := scores["verification"]:
        print(
            "Verification on {pairs:,} pairs: AUC {auc:.1f}; at a cosine of {threshold:.3f}, accuracy {accuracy:.1f}, "
            "recall {recall:.1f}, precision {precision:.1f}, F1 {f1:.1f}.".format(**pairs)
        )
