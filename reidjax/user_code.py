"""Code of the user's own: running the file that they name, and naming what it defines."""

import os
import re
import runpy
import sys
import traceback
from collections.abc import Callable
from typing import Any

import pydantic

from reidjax.errors import UserError


def run_file(file: str, use: Callable[[dict[str, Any]], Any] = dict) -> Any:
    """Runs a Python file, and calls `use` with what it defines. An error in either gives the file's line."""
    file = os.path.expanduser(file)
    if not os.path.isfile(file):
        raise UserError(f"There is no Python file {file}.")
    # As a script may, it imports the modules beside it.
    sys.path.append(folder := os.path.dirname(os.path.abspath(file)))
    try:
        return use(runpy.run_path(file))
    except Exception as error:
        lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == file]
        where = f" at line {lines[-1]}" if lines else ""
        # ml-collections wraps its KeyError in an AttributeError, which quotes the message.
        cause = error.args[0] if error.args and isinstance(error.args[0], KeyError) else error
        words = cause.args[0] if isinstance(cause, KeyError) and cause.args else cause
        raise UserError(f"{file} failed with {type(error).__name__}{where}: {words}") from None
    finally:
        sys.path.remove(folder)


def name_of(part: Any) -> str:
    """What `config.json` calls a function, a class or an object. It is the same in every process."""
    return getattr(part, "__name__", None) or re.sub(r" at 0x[0-9a-fA-F]+", "", repr(part))


BY_NAME = pydantic.PlainSerializer(name_of, when_used="json-unless-none")
"""For a setting that holds code, which is recorded and never read back."""
