"""The report of a training run."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from reidjax import files, parallel
from reidjax.inference.evaluation import Evaluation
from reidjax.report.charts import Chart, line_chart
from reidjax.report.evaluation import AnyEvaluation, write_scores
from reidjax.report.events import read_scalars
from reidjax.report.scores import KEYPOINTS, RETRIEVAL
from reidjax.training.stage import Collapse
from reidjax.training.workdir import Workdir

MOST_POINTS = 200
NAMES = RETRIEVAL | KEYPOINTS | {"auc": "AUC", "rate": "learning rate"}


@contextmanager
def run_report(workdir: Workdir, evaluation: AnyEvaluation | None) -> Iterator[None]:
    """Writes the report once the run inside has published a model. One that collapsed needs it most."""
    try:
        yield
    except Collapse:
        _write(workdir, evaluation)
        raise
    # Repeating a finished run's command scores nothing, so the first report is the fuller one.
    with parallel.failing_together():
        if (isinstance(evaluation, Evaluation) and evaluation.latest) or not workdir.report.exists():
            _write(workdir, evaluation)


def _write(workdir: Workdir, evaluation: AnyEvaluation | None) -> None:
    if not parallel.is_primary():
        return
    metrics = files.read_json(workdir.metrics)
    write_scores(
        workdir.report,
        metrics["scores"],
        evaluation,
        title="Training run",
        facts={
            "Work folder": workdir.path,
            "Training": "{steps:,} steps in {seconds:,.0f} s on {devices}".format(**metrics),
        },
        stopped=metrics["stopped"],
        training=_curves(read_scalars(workdir.path)),
    )


def _curves(scalars: dict[str, dict[int, float]]) -> dict[str, list[Chart]]:
    """Each stage's charts, without those of a single point or of nothing but zeros."""
    groups: dict[str, list[Chart]] = {}
    for tag, values in scalars.items():
        points = np.array([point for point in sorted(values.items()) if np.isfinite(point[1])])
        if len(points) > 1 and points[:, 1].any():
            runs = np.array_split(points, min(len(points), MOST_POINTS))
            group, _, name = tag.partition("/")
            title = NAMES.get(name, name.replace("_", " "))
            chart = line_chart(title, "step", *np.transpose([run.mean(axis=0) for run in runs]))
            groups.setdefault(group, []).append(chart)
    return groups
