"""ReID as a `Task`."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from reidjax.data.argument import DataArgument
from reidjax.data.domains import load_source, load_target
from reidjax.files import PathLike
from reidjax.model_folder import find_model
from reidjax.reid import export, timm_export
from reidjax.reid.config import ReidSettings
from reidjax.reid.embedder import Embedder
from reidjax.reid.evaluation import RetrievalEvaluation
from reidjax.reid.model import load
from reidjax.reid.start import inherited, start_and_origin
from reidjax.training.task import Experiment, Method, Task


def experiment(
    method: Method,
    config: ReidSettings,
    source: DataArgument,
    target: DataArgument,
    kept: PathLike | None = None,
) -> Experiment:
    source_set = source.dataset("source") if source.path is not None else None
    target_set = target.dataset("target") if target.path is not None else None
    adapted_to = target_set if "target" in method.NEEDS else None
    model, origin = start_and_origin(config, kept)
    encoder, size = model.encoder, model.size
    with ThreadPoolExecutor(1) as meanwhile:
        # On a CPU the decoding needs the cores. A failure here is met again when the run embeds.
        if encoder.policy.platform != "cpu":
            meanwhile.submit(model.warm_up)
        labelled = load_source(source_set, size, config.order == "pixels") if source_set else None
        unlabelled = load_target(adapted_to, size, config.order == "pixels") if adapted_to else None
    test_set = target_set or source_set
    scored = test_set and (test_set.query.people is not None or test_set.gallery.people is not None)
    weights = config.model.weights
    return Experiment(
        method.stages(config, model, labelled, unlabelled),
        model,
        {"source": labelled, "target": unlabelled},
        RetrievalEvaluation(test_set, size) if test_set and scored else None,
        f"{encoder.backbone.summary()} at {size[0]}×{size[1]} in {encoder.policy.dtype}",
        bool(weights and find_model(weights)),
        origin,
    )


def evaluation(model: Embedder, data: DataArgument, **options: Any) -> RetrievalEvaluation:
    return RetrievalEvaluation(data.dataset(), model.size, **options)


TASK = Task(
    "reidjax.reid.methods",
    experiment,
    load,
    evaluation,
    export.graph,
    {"timm": timm_export.write},
    inherited,
    settings=ReidSettings,
)
