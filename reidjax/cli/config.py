"""From `--config NAME_OR_FILE[:SIZE]` and `--config.a.b=VALUE` to nested values."""

import importlib
import pkgutil
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from reidjax import configs, parallel
from reidjax.configs.common import MODELS
from reidjax.errors import UserError


def read_config(choice: str, overrides: Mapping[str, str]) -> tuple[str, dict[str, Any]]:
    """The choice with its size filled in, and its values. Overrides are still text."""
    name, _, size = choice.partition(":")
    size = size or ("tiny" if parallel.platform() == "cpu" else "base")
    names = sorted({module.name for module in pkgutil.iter_modules(configs.__path__)} - {"common"})
    if size not in MODELS:
        raise UserError(f"There is no size '{size}'. The sizes are {', '.join(MODELS)}.")
    if name in names:
        values = importlib.import_module(f"reidjax.configs.{name}").get_config(size).to_dict()
    elif name.endswith(".py") and Path(name).is_file():
        values = _from_file(name, size)
    else:
        raise UserError(f"The config '{name}' is neither a .py file nor one of {', '.join(names)}.")
    for path, text in overrides.items():
        *groups, key = path.split(".")
        group = values
        for each in groups:
            group = group.setdefault(each, {})
            if not isinstance(group, dict):
                raise UserError(f"There is no setting '{path}': '{each}' is not a group of settings.")
        group[key] = None if text.lower() == "none" else text
    return f"{name}:{size}", values


def _from_file(name: str, size: str) -> dict[str, Any]:
    try:
        if get_config := runpy.run_path(name).get("get_config"):
            return ConfigDict(get_config(size) if get_config.__code__.co_argcount else get_config()).to_dict()
    except Exception as error:
        raise UserError(f"{name} failed with {type(error).__name__}: {error}") from None
    raise UserError(f"{name} has no function get_config(size).")
