"""The report of a training run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from reidjax import files, parallel
from reidjax.report.blocks import Curves, Section
from reidjax.report.charts import Chart, line_chart
from reidjax.report.page import write_page
from reidjax.training.log import read_scalars
from reidjax.training.stage import Collapse
from reidjax.training.task import Evaluation
from reidjax.training.workdir import Workdir

MOST_POINTS = 200


@contextmanager
def run_report(workdir: Workdir, evaluation: Evaluation | None, repeated: bool) -> Iterator[None]:
    """Writes the report once the run inside has published a model. One that collapsed needs it most."""
    try:
        yield
    except Collapse:
        _write(workdir, evaluation)
        raise
    # Repeating a finished run's command scores nothing, so a report that still stands is the fuller one.
    with parallel.failing_together():
        if not (repeated and files.size(workdir.report)):
            _write(workdir, evaluation)


def _write(workdir: Workdir, evaluation: Evaluation | None) -> None:
    if not parallel.is_primary():
        return
    metrics = files.read_json(workdir.metrics)
    names = {"rate": "learning rate", **(evaluation.score_names if evaluation else {})}
    curves = _curves(read_scalars(workdir.scalars), names)
    sections = [Section("training", "Training curves", curves)] if curves else []
    if evaluation and metrics["scores"]:
        sections = evaluation.sections(metrics["scores"], sections)
    facts = {
        "Work folder": workdir.path,
        "Training": "{steps:,} steps in {seconds:,.0f} s on {devices}".format(**metrics),
        "Scored on": evaluation.name if evaluation else "nothing: there is no labelled test set",
    }
    alert = f"The run stopped early. {metrics['stopped']}" if metrics["stopped"] else ""
    write_page(workdir.report, "Training run", facts, sections, alert)


def _curves(scalars: dict[str, dict[int, float]], names: Mapping[str, str]) -> list[Curves]:
    """Each stage's charts, without those of a single point or of nothing but zeros."""
    groups: dict[str, list[Chart]] = {}
    for tag, values in scalars.items():
        points = np.array([point for point in sorted(values.items()) if np.isfinite(point[1])])
        if len(points) > 1 and points[:, 1].any():
            runs = np.array_split(points, min(len(points), MOST_POINTS))
            group, _, name = tag.partition("/")
            title = names.get(name, name.replace("_", " "))
            chart = line_chart(title, "step", *np.transpose([run.mean(axis=0) for run in runs]))
            groups.setdefault(group, []).append(chart)
    return [Curves(charts, group) for group, charts in groups.items()]
