"""Find the images of a gallery that look most like each query."""

import argparse
import json
import os
from typing import Any

from reidjax.cli.inputs import check_files, check_later, missing_argument
from reidjax.cli.options import add_model, listed_images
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
    parser.add_argument("--json", action="store_true", help="print the matches as JSON")
    parser.add_argument("--report", metavar="FILE.html", help="also write a page that shows the matches")
    check_later(parser, "model", "gallery")


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from reidjax.reid.gallery import embed_gallery, find_images
    from reidjax.reid.model import load
    from reidjax.reid.search_report import search_report
    from reidjax.report.page import check_name
    from reidjax.retrieval.embeddings import model_identity, read_embeddings
    from reidjax.retrieval.fusion import fuse_frames
    from reidjax.retrieval.search import search

    if arguments.model is None or arguments.gallery is None:
        raise missing_argument(arguments.model, "--gallery", USAGE)
    if arguments.top < 1:
        raise UserError(f"--top must be at least 1, not {arguments.top}.")
    check_name(arguments.report)
    model = load(arguments.model, arguments.precision)
    check_files(arguments.gallery, *(name for names in arguments.query for name in names))
    groups = [[path for name in names for path in listed_images(name)] for names in arguments.query]
    images = [path for group in groups for path in group]
    queries = groups if arguments.fuse else [[path] for path in images]

    # Before the gallery, which can take minutes.
    features = model.embed(images)
    if arguments.gallery.lower().endswith(".npz"):
        gallery = read_embeddings(arguments.gallery, model_identity(arguments.model), model.dimensions)
    else:
        gallery = embed_gallery(model, listed_images(arguments.gallery))
    if arguments.fuse:
        frames = np.split(features, np.cumsum([len(group) for group in groups])[:-1])
        features = np.stack([fuse_frames(each) for each in frames])

    found = search(features, gallery.features, arguments.top, arguments.rerank)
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
        "results": results,
    }
    print(json.dumps(answer, indent=2, default=str) if arguments.json else "\n\n".join(map(_text, results)))
    if arguments.report:
        near = os.path.dirname(os.path.expanduser(arguments.gallery))
        rows = [matches.rows for matches in found]
        search_report(arguments.report, answer, rows, lambda shown: find_images(model, gallery, shown, near))


def _text(result: dict[str, Any]) -> str:
    first, *others = result["query"]
    heading = f"query {printable(first)}" + (f" and {len(others):,} more" if others else "")
    rows = (
        f"{each['rank']:>4}  {each['score']:6.3f}  {printable(each['path'])}" for each in result["matches"]
    )
    return "\n".join([heading, "rank   score  path", *rows])
