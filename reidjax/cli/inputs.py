"""The arguments of `embed` and `search`, checked so that a slip is named for what it is."""

import argparse
import os

from reidjax.errors import UserError


def check_later(parser: argparse.ArgumentParser, *names: str) -> None:
    """argparse fills positionals from the left, so it would blame another argument for a missing MODEL."""
    for action in parser._actions:
        if action.dest in names:
            action.required = False


def missing_argument(model: str | None, other: str, usage: str) -> UserError:
    """The error for a command line that is one argument short: `other`, or else MODEL."""
    from reidjax.model_folder import find_model

    if model is not None and find_model(model):
        return UserError(f"{other} is missing. Write: {usage}")
    given = "" if model is None else f": {model} is no model"
    return UserError(f"MODEL is missing{given}. Name a trained model first: {usage}")


def check_files(*names: str) -> None:
    """Refuses pipes and videos before anything opens them."""
    from reidjax.data.images import check_file

    for path in map(os.path.expanduser, names):
        if os.path.exists(path) and not os.path.isdir(path):
            check_file(path)
