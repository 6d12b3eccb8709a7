"""What serves every product alike: loading, training, evaluating and exporting."""

import importlib
import pkgutil
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, cast

from etils import epath

from reidjax.data.argument import DataArgument
from reidjax.errors import UserError
from reidjax.export import GRAPH_FORMATS
from reidjax.files import PathLike
from reidjax.keypoints.model import KeypointModel
from reidjax.keypoints.task import TASK as KEYPOINTS
from reidjax.model_folder import model_kind
from reidjax.nn.precision import Precision
from reidjax.reid.model import ReidModel
from reidjax.reid.task import TASK as REID
from reidjax.settings import build
from reidjax.training.task import Method, Task

if TYPE_CHECKING:
    from reidjax.training.run import Result

TASKS = {"reid": REID, "keypoints": KEYPOINTS}
"""By the `kind` in `model.json`."""


def task_of(model: PathLike) -> Task:
    if (kind := model_kind(model)) not in TASKS:
        raise UserError(f"The model {model} is of the unknown kind {kind!r}. Upgrade reidjax.")
    return TASKS[kind]


def load(path: PathLike, precision: Precision = "auto") -> ReidModel | KeypointModel:
    """Opens a `model/` folder, or the one in a work folder or a checkpoint.

    A ReID model has `embed`, and a keypoint model has `locate` and `translate`. `precision` is the dtype of
    the matmuls. `auto` is bfloat16 on devices that gain from it.
    """
    return task_of(path).load(path, precision)


def find_method(name: Any) -> tuple[Task, Method]:
    for task in TASKS.values():
        if name in (
            each.name for each in pkgutil.iter_modules(importlib.import_module(task.methods).__path__)
        ):
            return task, cast(Method, importlib.import_module(f"{task.methods}.{name}"))
    raise UserError(f"The config's `method` is {name!r}, and there is no such method.")


def train(
    values: Mapping[str, Any],
    source: DataArgument,
    target: DataArgument,
    workdir: PathLike,
    chosen: Collection[str] = (),
) -> "Result":
    """Trains or resumes. Scores are on the target's test images, or on the source's if there is no target."""
    from reidjax.training.run import run  # Orbax and Grain are slow to import, and `load` needs neither.

    task, method = find_method(values.get("method"))
    return run(task, method, build(method.Config, values), source, target, workdir, chosen)


def export(model: PathLike, kind: str, out: epath.Path) -> str:
    """Writes the model in the format `kind`, and says how near to the model the export's outputs are."""
    task = task_of(model)
    if kind in GRAPH_FORMATS:
        writer = importlib.import_module(f"reidjax.export.{kind}")
        return writer.write(task.graph(task.load(model, "float32")), out)
    if kind not in task.exporters:
        formats = " or ".join([*GRAPH_FORMATS, *task.exporters])
        raise UserError(f"A {model_kind(model)!r} model has no {kind} export. Use --format {formats}.")
    return task.exporters[kind](task.load(model, "float32"), out)
