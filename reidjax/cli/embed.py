"""Write the features of images to an .npz file."""

import argparse

from reidjax.cli.options import add_model, listed_images
from reidjax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "images", metavar="IMAGES", help="an image, a manifest, or a folder that is searched to any depth"
    )
    parser.add_argument("--out", metavar="FILE.npz", required=True, help="gets the arrays paths and features")


def run(arguments: argparse.Namespace) -> None:
    from reidjax import files
    from reidjax.reid.model import load
    from reidjax.retrieval.embeddings import Embeddings, model_identity, write_embeddings

    if not arguments.out.lower().endswith(".npz"):
        raise UserError(f"--out must end in .npz, unlike {arguments.out}.")
    paths = listed_images(arguments.images)
    model = load(arguments.model, arguments.precision)
    with files.writing(arguments.out) as file:
        features = model.embed(paths)
        write_embeddings(file, Embeddings(paths, features), model_identity(arguments.model))
    print(f"{arguments.out}: {len(paths):,} images, {features.shape[1]} dimensions")
