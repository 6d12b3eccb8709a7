"""From a config's name or file to a `ConfigDict`, and from that to what a run goes by."""

import importlib
import inspect
import os
import pkgutil
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from ml_collections import ConfigDict

from reidjax import configs, parallel
from reidjax.config_dict import Config, origins, override, whole
from reidjax.configs.common import MODELS, WIDTHS
from reidjax.errors import UserError
from reidjax.files import PathLike
from reidjax.settings import build
from reidjax.tasks import find_method
from reidjax.training.config import RunSettings
from reidjax.training.task import Method, Task
from reidjax.user_code import name_of, run_file

NAMES = sorted({module.name for module in pkgutil.iter_modules(configs.__path__)} - {"common"})

ConfigLike: TypeAlias = ConfigDict | Mapping[str, Any] | PathLike


class Resolved(NamedTuple):
    task: Task
    method: Method
    settings: RunSettings
    chosen: set[str]
    """The paths of the settings that the user has set."""


def get_config(name: PathLike = "adapt", overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """A locked ml-collections `ConfigDict` that holds every setting, to edit and pass to `train`.

    Args:
        name: `NAME[:SIZE]` or `FILE.py[:SIZE]`, as `--config` takes it.
        overrides: Values by their dotted names, such as `{"target.rounds": 5}`. A `method` of your own
            brings its settings with it.
    """
    name, size = name_and_size(name)
    if name in NAMES:
        config = _named(name, size)
    elif name.endswith(".py"):
        config = _from_file(name, size)
    else:
        raise UserError(f"The config '{name}' is neither a .py file nor one of {', '.join(NAMES)}.")
    changes = dict(overrides or {})
    # The method decides which settings there are.
    if "method" in changes:
        config["method"] = changes.pop("method")
    config = whole(config, find_method(config.get("method"))[1].Config)
    for path, value in changes.items():
        override(config, path, value)
    return config


def name_and_size(choice: PathLike) -> tuple[str, str]:
    # A colon before a slash is part of the path, as a Windows drive's is.
    name, size, *_ = *re.split(r":(?=[^:/\\]*$)", os.fspath(choice)), ""
    size = size or ("tiny" if parallel.platform() == "cpu" else "base")
    if size not in MODELS:
        raise UserError(f"There is no size '{size}'. The sizes are {', '.join(MODELS)}.")
    return name, size


def resolve(config: ConfigLike) -> Resolved:
    """Checks and freezes a config, which is left as it is."""
    if not isinstance(config, str | os.PathLike | ConfigDict | Mapping):
        raise UserError(f"A config is a name or what `get_config` returns, not a {type(config).__name__}.")
    values = get_config(config) if isinstance(config, str | os.PathLike) else config
    task, method = find_method(values.get("method"))
    own = whole(values, method.Config)
    if not isinstance(own.method, str):
        own["method"] = name_of(own.method)
    chosen = {path for path, origin in origins(own) if origin is None}
    _continue_model(own, task, build(method.Config, own.to_dict()))
    # A setting that the user has chosen is not overruled by one that a named config has.
    for path, other in method.Config.OVERRULED.items():
        if path in chosen and other not in chosen:
            override(own, other, None)
    return Resolved(task, method, build(method.Config, own.to_dict()), chosen)


def _named(name: str, size: str) -> ConfigDict:
    return importlib.import_module(f"reidjax.configs.{name}").get_config(size)


def _continue_model(config: Config, task: Task, settings: Any) -> None:
    """A reidjax model in `model.weights` keeps its shape. Any weights get the training that suits them."""
    if not (task.inherited and settings.model.weights):
        return
    shape, width, muon = task.inherited(settings.model.weights)
    size = min(WIDTHS, key=lambda own: abs(WIDTHS[own] - width)) if width else None
    for path, origin in list(origins(config)):
        group, _, name = path.partition(".")
        if origin is not None and group == "model" and name in shape:
            override(config, path, shape[name])
        elif origin and not muon and name == "optimiser" and config[group].optimiser == "muon":
            override(config, path, "adamw")
        elif origin and size and name in ("rate", "layer_decay") and group in ("source", "target"):
            suited = _named(origin, size)[group]
            # Muon's steps are scaled to AdamW's, but SGD needs a learning rate of its own.
            if (suited.optimiser == "sgd") == (config[group].optimiser == "sgd"):
                override(config, path, suited[name])


def _from_file(name: str, size: str) -> Any:
    def call(names: dict[str, Any]) -> Any:
        make = names.get("get_config")
        return make and (make(size) if inspect.signature(make).parameters else make())

    config = run_file(name, call)
    if not isinstance(config, ConfigDict | dict):
        raise UserError(f"{name} needs a function get_config(size) that returns a config.")
    return config
