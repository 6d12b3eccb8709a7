"""A training run, from settings and folders to a model."""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from reidjax import parallel, progress
from reidjax.errors import UserError
from reidjax.files import PathLike
from reidjax.methods.jobs import Job, Named, keypoint_job, reid_job
from reidjax.report.run import run_report
from reidjax.settings import build
from reidjax.training.config import RunSettings
from reidjax.training.interrupts import stop_requests
from reidjax.training.keypoint_config import KeypointSettings
from reidjax.training.loop import Loop
from reidjax.training.workdir import Workdir


def method_module(name: Any) -> ModuleType:
    try:
        module = importlib.import_module(f"reidjax.methods.{name}")
    except ModuleNotFoundError as error:
        if not f"reidjax.methods.{name}".startswith(str(error.name)):
            raise
        module = None
    if module is None or not hasattr(module, "stages"):
        raise UserError(f"The config's `method` is {name!r}, and there is no such method.")
    return module


def typed_config(values: Mapping[str, Any]) -> RunSettings:
    """The settings of the method that `values` name."""
    return build(method_module(values.get("method")).Config, values)


def plan_job(
    config: RunSettings,
    source: PathLike | None,
    target: PathLike | None,
    source_folders: str | None = None,
    target_folders: str | None = None,
) -> Job:
    plan = keypoint_job if isinstance(config, KeypointSettings) else reid_job
    return plan(
        method_module(config.method), config, Named(source, source_folders), Named(target, target_folders)
    )


def train(
    values: Mapping[str, Any],
    source: PathLike | None,
    target: PathLike | None,
    workdir: PathLike,
    source_folders: str | None = None,
    target_folders: str | None = None,
) -> dict[str, Any]:
    """Checks everything that can be checked, then trains or resumes. Returns the contents of `metrics.json`.

    Scores are on the target's test images, or on the source's where there is no target.
    """
    config = typed_config(values)
    method = method_module(config.method)
    for flag, given in (("source", source), ("target", target)):
        if given == "":
            raise UserError(f"--{flag} is empty. Name a data set, or leave the option out.")
        if given is None and flag in method.NEEDS:
            raise UserError(f"`{config.method}` needs --{flag}, {method.NEEDS[flag]}.")
    folder = Workdir(workdir, config)
    job = plan_job(config, source, target, source_folders, target_folders)
    stages = [stage for stage in job.stages if stage.rounds]
    for stage in stages:
        schedule = getattr(config, stage.name)
        parallel.check_batch(schedule.batch, [f"{stage.name}.{setting}" for setting in schedule.BATCH])
    if parallel.is_primary():
        sizes = [f"{len(data):,} {name} images" for name, data in job.data.items() if data]
        progress.say(f"{', '.join(sizes)}; {job.network}")
        lengths = [f"{stage.rounds} × {stage.steps} {stage.name} steps" for stage in stages]
        progress.say(", then ".join(lengths) or "no stage has any rounds")

    inputs = {**job.data, "test": job.test}
    fingerprints = {name: data.fingerprint if data else None for name, data in inputs.items()}
    baseline = None if stages and stages[0].name == "source" else "starting model"
    with folder.claimed(fingerprints), stop_requests() as stop, run_report(folder, job.test):
        return Loop(config, folder, job.test, stop).run(stages, job.model, baseline)
