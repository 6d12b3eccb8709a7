"""From `--config NAME_OR_FILE[:SIZE]` and `--config.a.b=VALUE` to nested values."""

import importlib
import pkgutil
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from reidjax import configs, parallel
from reidjax.api import find_method
from reidjax.configs.common import MODELS, WIDTHS
from reidjax.errors import UserError
from reidjax.model_folder import find_model

NAMES = sorted({module.name for module in pkgutil.iter_modules(configs.__path__)} - {"common"})


def read_config(choice: str, overrides: Mapping[str, str]) -> tuple[str, dict[str, Any], set[str]]:
    """The choice with its size filled in, its values, and which the user has set. Overrides stay text."""
    name, _, size = choice.partition(":")
    size = size or ("tiny" if parallel.platform() == "cpu" else "base")
    if size not in MODELS:
        raise UserError(f"There is no size '{size}'. The sizes are {', '.join(MODELS)}.")
    if name in NAMES:
        values = _named(name, size)
    elif name.endswith(".py") and Path(name).is_file():
        values = _from_file(name, size)
    else:
        raise UserError(f"The config '{name}' is neither a .py file nor one of {', '.join(NAMES)}.")
    for path, text in overrides.items():
        *groups, key = path.split(".")
        group = values
        for each in groups:
            group = group.setdefault(each, {})
            if not isinstance(group, dict):
                raise UserError(f"There is no setting '{path}': '{each}' is not a group of settings.")
        group[key] = None if text.lower() == "none" else text
    method = name if name in NAMES else values.get("method")
    defaults = flatten_dict(_named(method, size), sep=".") if method in NAMES else {}
    # What a file has changed counts as chosen too.
    chosen = {
        *overrides,
        *(key for key, value in flatten_dict(values, sep=".").items() if value != defaults.get(key)),
    }
    if defaults:
        _continue_model(values, method, chosen)
    return f"{name}:{size}", values, chosen


def _named(name: Any, size: str) -> dict[str, Any]:
    return importlib.import_module(f"reidjax.configs.{name}").get_config(size).to_dict()


def _continue_model(values: dict[str, Any], name: Any, chosen: set[str]) -> None:
    """A reidjax model in `model.weights` keeps its shape, and gets the learning rates of its own size."""
    task, _ = find_method(values.get("method"))
    weights = isinstance(values.get("model"), dict) and values["model"].get("weights")
    if not (task.inherited and isinstance(weights, str) and find_model(weights)):
        return
    shape, width = task.inherited(weights)
    suited = _named(name, min(WIDTHS, key=lambda own: abs(WIDTHS[own] - width)))
    wanted = {("model", key): value for key, value in shape.items()}
    for stage in ("source", "target"):
        own = values.get(stage)
        # One optimiser's learning rate does not suit another.
        if (
            isinstance(own, dict)
            and stage in suited
            and suited[stage].get("optimiser") == own.get("optimiser")
        ):
            wanted |= {
                (stage, key): suited[stage][key] for key in ("rate", "layer_decay") if key in suited[stage]
            }
    for (group, key), value in wanted.items():
        if f"{group}.{key}" not in chosen:
            values[group][key] = value


def _from_file(name: str, size: str) -> dict[str, Any]:
    try:
        if get_config := runpy.run_path(name).get("get_config"):
            return ConfigDict(get_config(size) if get_config.__code__.co_argcount else get_config()).to_dict()
    except Exception as error:
        raise UserError(f"{name} failed with {type(error).__name__}: {error}") from None
    raise UserError(f"{name} has no function get_config(size).")
