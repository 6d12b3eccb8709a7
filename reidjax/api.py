"""What serves every product alike: loading, training, evaluating and exporting."""

import importlib
import os
from typing import TYPE_CHECKING, Any

import jax
from etils import epath

from reidjax.config import ConfigLike, resolve
from reidjax.data.argument import DataArgument
from reidjax.data.readers.layouts import Data
from reidjax.errors import UserError
from reidjax.export import GRAPH_FORMATS
from reidjax.export.onnx_file import is_onnx
from reidjax.files import PathLike
from reidjax.keypoints.model import KeypointModel
from reidjax.model_folder import model_kind
from reidjax.nn.precision import Precision
from reidjax.reid.embedder import Embedder, load_embedder
from reidjax.reid.model import ReidModel
from reidjax.retrieval.scores import ApFormula
from reidjax.tasks import TASKS, task_of
from reidjax.training.task import Evaluation

if TYPE_CHECKING:
    from reidjax.training.run import Result


def load(path: PathLike, precision: Precision = "auto") -> Embedder | KeypointModel:
    """Opens a `model/` folder, the one in a work folder or a checkpoint, or a ReID model's ONNX export.

    A ReID model has `embed`, and a keypoint model has `locate` and `translate`. `precision` is the dtype of
    the matmuls. `auto` is bfloat16 on devices that gain from it.
    """
    return load_embedder(path, precision) if is_onnx(path) else task_of(path).load(path, precision)


def train(
    config: ConfigLike = "adapt",
    source: Data | None = None,
    target: Data | None = None,
    *,
    workdir: PathLike,
    source_folders: str | None = None,
    target_folders: str | None = None,
    source_pattern: str | None = None,
    target_pattern: str | None = None,
) -> ReidModel | KeypointModel:
    """Trains a model and returns it, as `reidjax train` does. The same call resumes a run.

    Args:
        config: What `get_config` returns, or a name or file that it takes.
        source: Labelled data: a path, or a random-access source of records with `image` and `person`.
        target: The data to adapt to. Its labels only score the result.
        workdir: Where checkpoints, `metrics.json`, `report.html` and `model/` go.
        source_folders, target_folders: What the subfolders are, such as `"people"` or `"cameras"`.
        source_pattern, target_pattern: A regular expression that reads labels from each image's path.
    """
    labelled = DataArgument(source, source_folders, source_pattern)
    unlabelled = DataArgument(target, target_folders, target_pattern)
    return run_training(config, labelled, unlabelled, workdir).load_model()


def run_training(
    config: ConfigLike, source: DataArgument, target: DataArgument, workdir: PathLike
) -> "Result":
    """Scores are on the target's test images, or on the source's if there is no target."""
    from reidjax.training.run import run  # Orbax and Grain are slow to import, and `load` needs neither.

    task, method, settings, chosen = resolve(config)
    try:
        return run(task, method, settings, source, target, workdir, chosen)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        # Orbax has the same code for a full disk, which the checkpoints have put into words by now.
        if isinstance(error, UserError) or "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UserError(
            "The device ran out of memory. Set --config.recompute=true, lower the batch (each stage's "
            "people or images), or take a smaller size."
        ) from None


class Scores(dict[str, Any]):
    """What `reidjax evaluate --json` prints. Each key is an attribute too, as in `scores.map`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no score {name!r}. There are {', '.join(self)}.")
        return self[name]


def evaluate(
    model: Embedder | KeypointModel | PathLike,
    data: Data,
    *,
    folders: str | None = None,
    pattern: str | None = None,
    score_all: bool = False,
    rerank: bool = False,
    fuse: bool = False,
    ap: ApFormula = "hits",
) -> Scores:
    """Scores a model on labelled data, as `reidjax evaluate` does.

    The result is a dict whose keys are attributes too. A ReID model has `map`, `rank1`, `rank5`, `rank10` and
    `minp`, and a keypoint model `f1`, `ppv`, `tpr` and `pck`, all in percent.

    Args:
        model: A model, its folder, or a ReID model's ONNX export.
        data: A path, or a random-access source of records with `image` and `person`.
        folders: What the subfolders are, such as `"people"`.
        pattern: A regular expression that reads labels from each image's path.
        score_all: Scores on every labelled image, and not only on the test split.
        rerank: Applies k-reciprocal re-ranking.
        fuse: Pools each query with its person's frames in its camera.
        ap: The formula for AP, `"hits"` or `"trapezoid"`.
    """
    test_set = DataArgument(data, folders, pattern, "all" if score_all else "test")
    return run_evaluation(model, test_set, rerank=rerank, fuse=fuse, ap=ap)[0]


def run_evaluation(
    model: Embedder | KeypointModel | PathLike,
    data: DataArgument,
    precision: Precision = "auto",
    **options: Any,
) -> tuple[Scores, Evaluation]:
    if isinstance(model, str | os.PathLike):
        model = load(model, precision)
    if not hasattr(model, "size") or data.path is None:
        raise UserError("`evaluate` takes a model or its folder, and then the data to score it on.")
    task = TASKS["keypoints" if isinstance(model, KeypointModel) else "reid"]
    evaluation = task.evaluation(model, data, **{name: value for name, value in options.items() if value})
    return Scores(evaluation.score(model)), evaluation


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
