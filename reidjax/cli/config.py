"""Print every setting of a config, with its value and meaning."""

import argparse
import json

from reidjax.cli.options import CONFIG_HELP


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="NAME_OR_FILE[:SIZE]", nargs="?", default="adapt", help=CONFIG_HELP)
    parser.add_argument(
        "--json", action="store_true", help="print the values as a run's config.json has them"
    )
    parser.set_defaults(overrides={})


def run(arguments: argparse.Namespace) -> None:
    from reidjax.config import get_config, resolve
    from reidjax.settings import described

    settings = resolve(get_config(arguments.config, arguments.overrides)).settings
    if arguments.json:
        print(json.dumps(settings.model_dump(mode="json"), indent=2))
        return
    rows = list(described(settings))
    width = max(len(path) for path, _, _ in rows)
    for path, value, meaning in rows:
        print((f"\n{path}: {meaning}" if value is None else f"{path:{width}}  {value:8}  {meaning}").rstrip())
