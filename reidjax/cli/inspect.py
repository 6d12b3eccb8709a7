"""Show what is understood of a data set, and what is passed over."""

import argparse
import json
from collections import Counter

from reidjax.cli.options import add_data
from reidjax.cli.tables import printable, table

SHOWN_NAMES = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data(parser)
    parser.add_argument("--json", action="store_true", help="print the counts as JSON")


def run(arguments: argparse.Namespace) -> None:
    from reidjax.data.domains import thinning_remarks
    from reidjax.data.layouts import read_dataset
    from reidjax.data.records import SPLITS

    dataset = read_dataset(arguments.data, arguments.folders)
    splits = {name: getattr(dataset, name) for name in SPLITS}
    counts = {name: split.counts() for name, split in splits.items()}
    thinning = thinning_remarks(dataset.train)
    if arguments.json:
        about = {"root": dataset.root, "layout": dataset.layout, "passed_over": dataset.passed_over}
        print(json.dumps(counts | about | {"notes": [*dataset.notes, *thinning]}, indent=2))
        return
    print(f"{printable(dataset.root)}\nlayout: {dataset.layout}")
    rows = [[name, *(f"{count:,}" for count in row.values())] for name, row in counts.items()]
    print(table(["", "images", "people", "cameras"], rows))
    for kind in ("people", "cameras"):
        columns = [getattr(split, kind) for split in splits.values()]
        images = Counter(str(name) for names in columns if names is not None for name in names.tolist())
        if images:
            shown = ", ".join(f"{name!r} {count:,}" for name, count in images.most_common(SHOWN_NAMES))
            more = f", and {len(images) - SHOWN_NAMES:,} more" if len(images) > SHOWN_NAMES else ""
            print(f"{kind}, with their images: {shown}{more}")
    for remark in dataset.remarks() + thinning:
        print(remark)
