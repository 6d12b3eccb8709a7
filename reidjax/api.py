"""What serves every product alike: loading, training, evaluating and exporting."""

import importlib
from typing import TYPE_CHECKING, Any

import jax
from etils import epath

from reidjax.config import ConfigLike, resolve
from reidjax.data.argument import DataArgument
from reidjax.errors import UserError
from reidjax.export import GRAPH_FORMATS
from reidjax.export.onnx_file import is_onnx
from reidjax.files import PathLike
from reidjax.keypoints.model import KeypointModel
from reidjax.model_folder import model_kind
from reidjax.nn.precision import Precision
from reidjax.reid.model import ReidModel
from reidjax.tasks import task_of

if TYPE_CHECKING:
    from reidjax.training.run import Result


def load(path: PathLike, precision: Precision = "auto") -> ReidModel | KeypointModel:
    """Opens a `model/` folder, or the one in a work folder or a checkpoint.

    A ReID model has `embed`, and a keypoint model has `locate` and `translate`. `precision` is the dtype of
    the matmuls. `auto` is bfloat16 on devices that gain from it.
    """
    return task_of(path).load(path, precision)


def train(
    config: ConfigLike = "adapt", source: Any = None, target: Any = None, *, workdir: PathLike
) -> ReidModel | KeypointModel:
    """Trains a model, or resumes the run in `workdir`, as `reidjax train` does.

    Args:
        config: What `get_config` returns, or a name or file that it takes.
        source: Labelled data.
        target: The data to adapt to. Its labels only score the result.
        workdir: Where checkpoints, `metrics.json` and `model/` go.
    """
    return run_training(config, source, target, workdir).load_model()


def run_training(config: ConfigLike, source: Any, target: Any, workdir: PathLike) -> "Result":
    """Scores are on the target's test images, or on the source's if there is no target."""
    from reidjax.training.run import run  # Orbax and Grain are slow to import, and `load` needs neither.

    task, method, settings, chosen = resolve(config)
    try:
        return run(task, method, settings, _data(source), _data(target), workdir, chosen)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        # Orbax has the same code for a full disk, which the checkpoints have put into words by now.
        if isinstance(error, UserError) or "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UserError(
            "The device ran out of memory. Set --config.recompute=true, lower the batch (each stage's "
            "people or images), or take a smaller size."
        ) from None


def _data(given: Any) -> DataArgument:
    return given if isinstance(given, DataArgument) else DataArgument(given)


def export(
    model: PathLike, kind: str, out: epath.Path, tool: str = "reidjax", precision: str = "float32"
) -> str:
    """Writes the model in the format `kind`, and says how near to the model the export's outputs are.

    A ReID model's ONNX file may take the input of another `tool`, and have a lower `precision`.
    """
    if is_onnx(model):
        raise UserError(f"{model} is an export already. Name the model's folder.")
    task = task_of(model)
    options = {} if (tool, precision) == ("reidjax", "float32") else {"tool": tool, "precision": precision}
    if options and (kind, model_kind(model)) != ("onnx", "reid"):
        raise UserError("--for and --precision are for a ReID model with --format onnx. Leave them out.")
    if tool in ("boxmot", "ultralytics") and out.suffix != ".onnx":
        raise UserError(f"--out must end in .onnx, unlike {out}, since {tool} tells a format by its name.")
    if (tool, precision) == ("deepstream", "int8"):
        raise UserError("DeepStream's TensorRT cannot run ONNX Runtime's int8. Use --precision float16.")
    if kind in GRAPH_FORMATS:
        writer = importlib.import_module(f"reidjax.export.{kind}")
        return writer.write(task.graph(task.load(model, "float32")), out, **options)
    if kind not in task.exporters:
        formats = " or ".join([*GRAPH_FORMATS, *task.exporters])
        raise UserError(f"A {model_kind(model)!r} model has no {kind} export. Use --format {formats}.")
    return task.exporters[kind](task.load(model, "float32"), out)
