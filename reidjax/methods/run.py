"""A training run, from settings and folders to a model."""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from reidjax import parallel, progress
from reidjax.data.domains import load_source, load_target, thinning_remarks
from reidjax.data.layouts import read_dataset
from reidjax.data.records import Dataset
from reidjax.errors import UserError
from reidjax.files import PathLike
from reidjax.inference.evaluation import Evaluation
from reidjax.report.run import run_report
from reidjax.settings import build
from reidjax.training.config import RunSettings, Schedule
from reidjax.training.interrupts import stop_requests
from reidjax.training.loop import Loop
from reidjax.training.start import starting_model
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


def train(
    values: Mapping[str, Any],
    source: PathLike | None,
    target: PathLike | None,
    workdir: PathLike,
    source_folders: str | None = None,
    target_folders: str | None = None,
) -> dict[str, Any]:
    """Checks everything that can be checked, then trains or resumes. Returns the contents of `metrics.json`.

    Scores are on the target's query and gallery, or on the source's where there is no target.
    """
    config = typed_config(values)
    method = method_module(config.method)
    for name, group in config:
        if isinstance(group, Schedule) and group.rounds and (source or name != "source"):
            parallel.check_batch(group.batch, name)
    for flag, given in (("source", source), ("target", target)):
        if given == "":
            raise UserError(f"--{flag} is empty. Name a data set, or leave the option out.")
        if given is None and flag in method.NEEDS:
            raise UserError(f"`{config.method}` needs --{flag}, {method.NEEDS[flag]}.")
    folder = Workdir(workdir, config)
    source_set = _read("source", source, source_folders) if source else None
    target_set = _read("target", target, target_folders) if target else None

    model = starting_model(config)
    encoder = model.encoder
    labelled = load_source(source_set, encoder.size) if source_set else None
    unlabelled = load_target(target_set, encoder.size) if target_set and "target" in method.NEEDS else None
    test_set = target_set or source_set
    scored = test_set and (test_set.query.people is not None or test_set.gallery.people is not None)
    evaluation = Evaluation(test_set, encoder.size) if test_set and scored else None
    stages = [stage for stage in method.stages(config, encoder, labelled, unlabelled) if stage.rounds]
    if parallel.is_primary():
        sizes = [
            f"{len(data):,} {name} images"
            for name, data in (("source", labelled), ("target", unlabelled))
            if data
        ]
        plan = [f"{stage.rounds} × {stage.steps} {stage.name} steps" for stage in stages]
        network = f"{encoder.architecture.backbone.depth} blocks at {encoder.size[0]}×{encoder.size[1]}"
        progress.say(f"{', '.join(sizes)}; {network} in {encoder.arithmetic.dtype}")
        progress.say(", then ".join(plan) or "no stage has any rounds")

    fingerprints = {
        "source": labelled.fingerprint if labelled else None,
        "target": unlabelled.fingerprint if unlabelled else None,
        "test": evaluation.fingerprint if evaluation else None,
    }
    baseline = None if labelled and config.source.rounds else "starting model"
    with folder.claimed(fingerprints), stop_requests() as stop, run_report(folder, evaluation):
        return Loop(config, folder, evaluation, stop).run(stages, model, baseline)


def _read(role: str, data: PathLike, folders: str | None) -> Dataset:
    """Reads a data set, and says what will not be trained on."""
    dataset = read_dataset(data, folders)
    if parallel.is_primary():
        for remark in dataset.remarks() + (thinning_remarks(dataset.train) if role == "target" else []):
            progress.say(f"{role}: {remark}")
    return dataset
