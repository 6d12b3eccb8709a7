"""The products, and which of them a stored model or a method belongs to."""

import importlib
import pkgutil
from typing import Any, cast

from reidjax.errors import UserError
from reidjax.files import PathLike
from reidjax.keypoints.task import TASK as KEYPOINTS
from reidjax.model_folder import model_kind
from reidjax.reid.task import TASK as REID
from reidjax.training.task import Method, Task

TASKS = {"reid": REID, "keypoints": KEYPOINTS}
"""By the `kind` in `model.json`."""


def task_of(model: PathLike) -> Task:
    if (kind := model_kind(model)) not in TASKS:
        raise UserError(f"The model {model} is of the unknown kind {kind!r}. Upgrade reidjax.")
    return TASKS[kind]


def find_method(method: Any) -> tuple[Task, Method]:
    """From the name of one of ours, or from a class or module of the user's."""
    for task in TASKS.values():
        if isinstance(method, str):
            modules = pkgutil.iter_modules(importlib.import_module(task.methods).__path__)
            if method in (each.name for each in modules):
                return task, cast(Method, importlib.import_module(f"{task.methods}.{method}"))
        elif hasattr(method, "NEEDS") and hasattr(method, "stages"):
            kind = getattr(method, "Config", None)
            if isinstance(kind, type) and issubclass(kind, task.settings):
                return task, method
    raise UserError(
        f"The config's `method` is {method!r}, and there is no such method. One of your own is a class with "
        "`NEEDS`, `stages` and a `Config` that extends ReidSettings or KeypointSettings."
    )
