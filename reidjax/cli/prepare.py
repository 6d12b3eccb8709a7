"""Pack a data set for streaming, as a TFDS data set in ArrayRecord."""

import argparse

from reidjax.cli.options import add_data


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data(parser)
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder, here or on gs://")


def run(arguments: argparse.Namespace) -> None:
    from reidjax import progress
    from reidjax.data.layouts import read_dataset
    from reidjax.data.prepared import write_prepared

    dataset = read_dataset(arguments.data, arguments.folders)
    for remark in dataset.remarks():
        progress.say(remark)
    write_prepared(dataset, arguments.out)
    print(
        f"{arguments.out}: {len(dataset.train):,} training, {len(dataset.query):,} query "
        f"and {len(dataset.gallery):,} gallery images"
    )
