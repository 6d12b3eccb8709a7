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
