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


def find_method(name: Any) -> tuple[Task, Method]:
    for task in TASKS.values():
        if name in (
            each.name for each in pkgutil.iter_modules(importlib.import_module(task.methods).__path__)
        ):
            return task, cast(Method, importlib.import_module(f"{task.methods}.{name}"))
    raise UserError(f"The config's `method` is {name!r}, and there is no such method.")
