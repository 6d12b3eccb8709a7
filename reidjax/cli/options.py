"""Arguments that several commands take."""

import argparse


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model folder, a work folder or a checkpoint")
    parser.add_argument(
        "--precision",
        choices=("auto", "bfloat16", "float32"),
        default="auto",
        help="the type of matrix products (default: bfloat16 on devices that gain from it)",
    )


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a folder, a CSV or TSV manifest, or a prepared set")
    add_folders(parser, "--folders", "DATA")


def add_folders(parser: argparse.ArgumentParser, flag: str, of: str) -> None:
    parser.add_argument(
        flag,
        choices=("people", "cameras", "people/cameras", "cameras/people", "ignore"),
        metavar="MEANING",
        help=f"what the subfolders of {of} are, where its layout does not say: "
        "people, cameras, people/cameras, cameras/people or ignore",
    )
