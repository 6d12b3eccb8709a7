"""Score a model on a data set's query and gallery, or a keypoint model on labelled joints."""

import argparse
import json
from typing import Any

from reidjax.cli.options import add_data, add_model
from reidjax.cli.tables import score_table, sheet_table
from reidjax.errors import UserError
from reidjax.report.scores import joint_sheet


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
    from reidjax.inference.loading import finds_keypoints
    from reidjax.report.evaluation import evaluation_report
    from reidjax.report.page import check_name

    check_name(arguments.report)
    name, scores, evaluation = (_keypoints if finds_keypoints(arguments.model) else _retrieval)(arguments)
    print(json.dumps(scores, indent=2) if arguments.json else _text(name, scores))
    if arguments.report:
        evaluation_report(arguments.report, arguments.model, {name: scores}, evaluation)


def _keypoints(arguments: argparse.Namespace) -> tuple[str, dict[str, Any], Any]:
    from reidjax import progress
    from reidjax.data.coco import read_poses
    from reidjax.data.coco_layout import coco_files
    from reidjax.inference.keypoint_evaluation import KeypointEvaluation
    from reidjax.inference.keypoint_model import load

    if arguments.rerank or arguments.fuse:
        raise UserError("--rerank and --fuse are for a ReID model, and this one finds keypoints.")
    found = coco_files(arguments.data)
    if not found:
        raise UserError(
            f"This model finds keypoints, and {arguments.data} is or holds no COCO keypoint JSON."
        )
    poses = read_poses(found.get("test") or found["train"])
    for remark in (f"scoring on {poses.file}", *poses.remarks):
        progress.say(remark)
    model = load(arguments.model, arguments.precision)
    evaluation = KeypointEvaluation(poses, model)
    return "all joints", evaluation.score(model), evaluation


def _retrieval(arguments: argparse.Namespace) -> tuple[str, dict[str, Any], Any]:
    from reidjax import progress
    from reidjax.data.layouts import read_dataset
    from reidjax.inference.evaluation import Evaluation
    from reidjax.inference.model import load

    dataset = read_dataset(arguments.data, arguments.folders)
    for remark in dataset.remarks():
        progress.say(remark)
    model = load(arguments.model, arguments.precision)
    evaluation = Evaluation(dataset, model.encoder.size)
    scores = evaluation.score(model, arguments.rerank, arguments.fuse, arguments.ap)
    name = ", ".join(
        word for word, used in (("fused", arguments.fuse), ("re-ranked", arguments.rerank)) if used
    )
    return name, scores, evaluation


def _text(name: str, scores: dict[str, Any]) -> str:
    text = score_table({name: scores})
    if "joints" in scores:
        return f"{sheet_table(joint_sheet(scores))}\n\n{text}"
    if pairs := scores["verification"]:
        text += (
            "\nVerification on {pairs:,} pairs: AUC {auc:.1f}; at a cosine of {threshold:.3f}, "
            "accuracy {accuracy:.1f}, recall {recall:.1f}, precision {precision:.1f}, F1 {f1:.1f}."
        ).format(**pairs)
    return text
