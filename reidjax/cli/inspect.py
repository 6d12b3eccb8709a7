"""Show what is understood of a data folder."""

import argparse
import json

from reidjax.cli.tables import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--json", action="store_true", help="print the counts as JSON")


def run(arguments: argparse.Namespace) -> None:
    from reidjax.data.layouts import read_dataset
    from reidjax.data.records import SPLITS

    dataset = read_dataset(arguments.data)
    counts = {split: getattr(dataset, split).counts() for split in SPLITS}
    if arguments.json:
        about = {"root": dataset.root, "layout": dataset.layout, "passed_over": dataset.passed_over}
        print(json.dumps(counts | about, indent=2))
        return
    print(f"{dataset.root}\nlayout: {dataset.layout}")
    rows = [[split, *(f"{count:,}" for count in row.values())] for split, row in counts.items()]
    print(table(["", "images", "people", "cameras"], rows))
    for reason, count in dataset.passed_over.items():
        print(f"passed over {count:,} files: {reason}")
