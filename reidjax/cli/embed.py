"""Write the features of images to an .npz file."""

import argparse
from collections import Counter

from reidjax.cli.options import add_model
from reidjax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "images", metavar="IMAGES", help="an image, a manifest, or a folder that is searched to any depth"
    )
    parser.add_argument("--out", metavar="FILE.npz", required=True, help="gets the arrays paths and features")


def run(arguments: argparse.Namespace) -> None:
    from reidjax import files, progress
    from reidjax.data.layouts import image_files
    from reidjax.inference.embeddings import Embeddings, model_identity, write_embeddings
    from reidjax.data.records import passed_over_lines
    from reidjax.inference.model import load

    if not arguments.out.lower().endswith(".npz"):
        raise UserError(f"--out must end in .npz, unlike {arguments.out}.")
    passed_over: Counter[str] = Counter()
    paths = image_files(arguments.images, passed_over)
    for line in passed_over_lines(passed_over):
        progress.say(line)
    model = load(arguments.model, arguments.precision)
    with files.writing(arguments.out) as file:
        features = model.embed(paths)
        write_embeddings(file, Embeddings(paths, features), model_identity(arguments.model))
    print(f"{arguments.out}: {len(paths):,} images, {features.shape[1]} dimensions")
