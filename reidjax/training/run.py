"""A training run, from settings and folders to a model."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from reidjax import parallel, progress
from reidjax.data.argument import DataArgument
from reidjax.errors import UserError
from reidjax.files import PathLike
from reidjax.training.code_fingerprint import code_fingerprint
from reidjax.training.config import RunSettings
from reidjax.training.interrupts import stop_requests
from reidjax.training.kept_start import is_from_hub, keeping_start, kept_start
from reidjax.training.loop import Loop
from reidjax.training.report import run_report
from reidjax.training.task import Evaluation, Method, Task
from reidjax.training.workdir import Workdir


class Result(NamedTuple):
    metrics: dict[str, Any]
    """The contents of `metrics.json`."""
    evaluation: Evaluation | None
    load_model: Callable[[], Any]


def run(
    task: Task,
    method: Method,
    config: RunSettings,
    source: DataArgument,
    target: DataArgument,
    workdir: PathLike,
    chosen: Collection[str] = (),
) -> Result:
    """Checks everything that can be checked, then trains or resumes."""
    for flag, given in (("source", source.path), ("target", target.path)):
        if isinstance(given, str) and not given:
            raise UserError(f"--{flag} is empty. Name a data set, or leave the option out.")
        if given is None and flag in method.NEEDS:
            raise UserError(f"`{config.method}` needs --{flag}, {method.NEEDS[flag]}.")
    folder = Workdir(workdir, config, chosen)
    config = folder.settings
    kept = kept_start(folder)
    experiment = task.experiment(method, config, source, target, kept)
    stages, model, data, evaluation, network, continued, origin = experiment
    stages = [stage for stage in stages if stage.rounds]
    for stage in filter(lambda stage: stage.steps, stages):
        parallel.check_batch(stage.schedule.batch, [f"{stage.name}.{name}" for name in stage.schedule.BATCH])
    sizes = [f"{len(images):,} {name} images" for name, images in data.items() if images]
    progress.say(f"{', '.join(sizes)}; {network}")
    for stage in stages:
        if stage.steps and stage.name in folder.scaling_notes:
            progress.say(folder.scaling_notes[stage.name])
    lengths = [f"{stage.rounds} × {stage.steps} {stage.name} steps" for stage in stages if stage.steps]
    progress.say(", then ".join(lengths) or "no gradient steps")

    fingerprints = {name: images.fingerprint if images else None for name, images in data.items()}
    fingerprints["test"] = evaluation.fingerprint if evaluation else None
    fingerprints["test_images"] = evaluation.images_fingerprint if evaluation else None
    # A run ends with a score before and a score after, unless it only trains a new model on the source.
    fine_tunes = continued and len(stages) == 1
    baseline = None if stages and stages[0].name == "source" and not fine_tunes else "starting model"
    fingerprints["start"] = folder.origin if kept else origin
    with folder.claimed(fingerprints, code_fingerprint(method.stages, config)), stop_requests() as stop:
        loop = Loop(config, folder, evaluation, stop)
        repeated = loop.has_finished(stages)
        start = model if is_from_hub(origin) and not repeated else None
        with keeping_start(folder, start), run_report(folder, evaluation, repeated):
            metrics = loop.run(stages, model, baseline)
    return Result(metrics, evaluation, lambda: task.load(folder.model, config.precision))
