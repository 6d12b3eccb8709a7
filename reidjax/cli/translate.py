"""Write a ReID set in the style of a keypoint model's target, with its labels kept."""

import argparse

from reidjax.cli.options import add_data, add_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_data(parser)
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder, which serves as --source")


def run(arguments: argparse.Namespace) -> None:
    from reidjax import files, progress
    from reidjax.data.layouts import read_dataset
    from reidjax.inference.keypoint_model import load
    from reidjax.inference.translation import write_translated

    dataset = read_dataset(arguments.data, arguments.folders)
    for remark in dataset.remarks():
        progress.say(remark)
    model = load(arguments.model, arguments.precision)
    with files.new_folder(arguments.out) as folder:
        count = write_translated(folder, model, dataset)
    print(f"{arguments.out}: {count:,} images")
