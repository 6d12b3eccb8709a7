"""Find the images of a gallery that look most like each query."""

import argparse
import json
import os
from typing import Any

from reidjax.cli.inputs import check_files
from reidjax.cli.options import add_cameras, add_model, listed_cameras, listed_images
from reidjax.cli.tables import printable
from reidjax.errors import UserError

USAGE = "reidjax search MODEL --gallery IMAGES_OR_NPZ --query IMAGE ..."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # argparse would show MODEL last, where --query takes it for an image.
    parser.usage = f"{USAGE} [options]"
    add_model(parser)
    parser.add_argument(
        "--gallery",
        metavar="IMAGES_OR_NPZ",
        required=True,
        help="a folder, a manifest, a prepared set, or the .npz that `reidjax embed` wrote with this model",
    )
    parser.add_argument(
        "--query",
        metavar="IMAGE",
        nargs="+",
        action="append",
        required=True,
        help="images, or folders of them. Each image is a query of its own",
    )
    parser.add_argument("--fuse", action="store_true", help="pool the images of each --query into one query")
    parser.add_argument("--top", metavar="K", type=int, default=10, help="matches per query (default: 10)")
    parser.add_argument("--rerank", action="store_true", help="apply k-reciprocal re-ranking")
    parser.add_argument(
        "--by-camera",
        action="store_true",
        help="take each camera's mean feature off the gallery, and the nearest such mean off each query",
    )
    add_cameras(parser, "the gallery")
    parser.add_argument("--json", action="store_true", help="print the matches as JSON")
    parser.add_argument("--report", metavar="FILE.html", help="also write a page that shows the matches")


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from reidjax.data.records import UNKNOWN_CAMERA
    from reidjax.reid.gallery import embed_gallery, find_images
    from reidjax.reid.model import load
    from reidjax.reid.search_report import search_report
    from reidjax.report.page import check_name
    from reidjax.retrieval.embeddings import read_embeddings
    from reidjax.retrieval.fusion import fuse_frames
    from reidjax.retrieval.search import search, search_by_camera

    if arguments.top < 1:
        raise UserError(f"--top must be at least 1, not {arguments.top}.")
    stored = arguments.gallery.lower().endswith(".npz")
    if (arguments.folders or arguments.pattern) and (stored or not arguments.by_camera):
        remedy = "Give them to `reidjax embed` instead" if stored else "Add --by-camera to use those"
        raise UserError(f"--folders and --pattern read the cameras of a folder's images. {remedy}.")
    check_name(arguments.report)
    model = load(arguments.model, arguments.precision)
    check_files(arguments.gallery, *(name for names in arguments.query for name in names))
    groups = [[path for name in names for path in listed_images(name)] for names in arguments.query]
    images = [path for group in groups for path in group]
    queries = groups if arguments.fuse else [[path] for path in images]

    # Before the gallery, which can take minutes.
    features = model.embed(images)
    if stored:
        gallery = read_embeddings(arguments.gallery, model.identity, model.dimensions)
    else:
        paths = listed_images(arguments.gallery)
        cameras = listed_cameras(arguments.gallery, paths, arguments) if arguments.by_camera else None
        if arguments.by_camera and cameras is None:
            raise _no_cameras(arguments.gallery, stored)
        gallery = embed_gallery(model, paths, cameras)
    if arguments.fuse:
        frames = np.split(features, np.cumsum([len(group) for group in groups])[:-1])
        features = np.stack([fuse_frames(each) for each in frames])

    if not arguments.by_camera:
        found = search(features, gallery.features, arguments.top, arguments.rerank)
    elif gallery.cameras is None or np.all(gallery.cameras == UNKNOWN_CAMERA):
        raise _no_cameras(arguments.gallery, stored)
    else:
        found = search_by_camera(features, gallery.features, gallery.cameras, arguments.top, arguments.rerank)
    results = [
        {
            "query": query,
            "matches": [
                {
                    "rank": rank,
                    "path": gallery.paths[row],
                    "score": float(score),
                    "cosine": float(cosine),
                }
                for rank, (row, score, cosine) in enumerate(zip(*matches, strict=True), 1)
            ],
        }
        for query, matches in zip(queries, found, strict=True)
    ]
    answer = {
        "model": arguments.model,
        "gallery": arguments.gallery,
        "gallery_images": len(gallery.paths),
        "reranked": arguments.rerank,
        "by_camera": arguments.by_camera,
        "results": results,
    }
    print(json.dumps(answer, indent=2, default=str) if arguments.json else "\n\n".join(map(_text, results)))
    if arguments.report:
        near = os.path.dirname(os.path.expanduser(arguments.gallery))
        rows = [matches.rows for matches in found]
        search_report(arguments.report, answer, rows, lambda shown: find_images(model, gallery, shown, near))


def _no_cameras(gallery: str, stored: bool) -> UserError:
    remedy = "Run `reidjax embed` again with" if stored else "Give them by"
    return UserError(
        f"--by-camera needs the images' cameras, and {gallery} does not give them. "
        f"{remedy} --folders cameras, --pattern, or a manifest with a camera column."
    )


def _text(result: dict[str, Any]) -> str:
    first, *others = result["query"]
    heading = f"query {printable(first)}" + (f" and {len(others):,} more" if others else "")
    rows = (
        f"{each['rank']:>4}  {each['score']:6.3f}  {printable(each['path'])}" for each in result["matches"]
    )
    return "\n".join([heading, "rank   score  path", *rows])
