"""Follow people through videos, and from camera to camera."""

import argparse
import json
from pathlib import Path
from typing import Any

from reidjax.cli.options import add_model
from reidjax.cli.tables import table
from reidjax.errors import UserError

COUNTS = ("frames", "boxes", "people")
SCORES = ("HOTA", "IDF1", "MOTA")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument
    inputs = add(
        "inputs",
        metavar="VIDEO_OR_SEQUENCE",
        nargs="+",
        help="a video file or MOTChallenge folder per camera",
    )
    # With MODEL forgotten, argparse would ask for the footage that was given.
    inputs.required = False
    add("--out", metavar="DIR", required=True, help="gets NAME.txt for each camera, in MOTChallenge rows")
    boxes = parser.add_mutually_exclusive_group().add_argument
    per_camera: dict[str, Any] = {"metavar": "FILE", "nargs": "+", "action": "extend"}
    boxes("--detections", **per_camera, help="a MOTChallenge file per camera (default: det/det.txt)")
    boxes("--detector", metavar="NAME", help="a Transformers detector, such as facebook/detr-resnet-50")
    add("--truth", **per_camera, help="ground truth to score against, per camera (default: gt/gt.txt)")
    add("--min-score", metavar="S", type=float, help="the least score that starts a track (default: 0.5)")
    add("--online", action="store_true", help="do not join tracklets, smooth them or fill gaps afterwards")
    add(
        "--link",
        action=argparse.BooleanOptionalAction,
        help="give a person one track ID in all cameras and on every return (default: with several cameras)",
    )
    add(
        "--link-threshold",
        metavar="T",
        type=float,
        help="the least similarity that links (default: 0.5 to 0.8, by how alike strangers look)",
    )
    add("--video", action="store_true", help="also write DIR/NAME.tracks.mp4, with boxes and track IDs")
    add("--crops", action="store_true", help="also write DIR/crops, ready to be --target")
    add("--json", action="store_true", help="print the summary as JSON")


def run(arguments: argparse.Namespace) -> None:
    from reidjax.model_folder import find_model
    from reidjax.reid.model import load
    from reidjax.tracking.cameras import is_footage, open_cameras
    from reidjax.tracking.detectors import Detection
    from reidjax.tracking.job import TrackingJob

    if is_footage(Path(arguments.model).expanduser()) and not find_model(arguments.model):
        raise UserError(
            f"{arguments.model} is footage, and the MODEL before it is missing. "
            "Write: reidjax track MODEL VIDEO_OR_SEQUENCE ... --out DIR"
        )
    if not arguments.inputs:
        raise UserError("Name a MODEL, and after it a video file or a MOTChallenge folder for each camera.")
    cameras = open_cameras(arguments.inputs, arguments.detections, arguments.truth, bool(arguments.detector))
    link = arguments.link
    if link is None:
        link = len(cameras) > 1 and all(camera.footage.has_pictures for camera in cameras)
    names = ("online", "video", "crops", "min_score", "link_threshold")
    options = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    job = TrackingJob(cameras, Path(arguments.out).expanduser(), link, **options)
    model = load(arguments.model, arguments.precision)
    detection = Detection(arguments.detector, job.out / "detections", job.min_score, arguments.precision)
    summary = job.run(model, detection)
    print(json.dumps(summary, indent=2) if arguments.json else _described(summary, job.out))


def _described(summary: dict[str, Any], out: Path) -> str:
    named = [*summary["cameras"].items(), *([("linked", summary["linked"])] if "linked" in summary else [])]
    scores = SCORES if any("hota" in facts for _, facts in named) else ()
    rows = [
        [
            name,
            *(f"{facts[key]:,}" if key in facts else "" for key in COUNTS),
            *(f"{facts[key.lower()]:.1f}" if key.lower() in facts else "" for key in scores),
        ]
        for name, facts in named
    ]
    crops = f", and {summary['crops']:,} crops in {out / 'crops'}" if "crops" in summary else ""
    return table(["", *COUNTS, *scores], rows) + f"\nThe tracks are in {out}{crops}."
