"""The report of an evaluation: curves, cameras, and the matches behind the scores."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from reidjax import files
from reidjax.inference.evaluation import Evaluation
from reidjax.inference.keypoint_evaluation import KeypointEvaluation
from reidjax.report.charts import Chart, line_chart
from reidjax.report.page import Strip, Tile, thumbnail, write_page
from reidjax.report.scores import joint_sheet, score_sheet
from reidjax.retrieval.breakdown import Breakdown, break_down, ranked_gallery
from reidjax.retrieval.ranking import Ranking

SHOWN_QUERIES, SHOWN_MATCHES, SHOWN_CAMERAS = 8, 10, 20

AnyEvaluation = Evaluation | KeypointEvaluation


@dataclass(frozen=True)
class CameraRow:
    """The mAP of one camera's queries: in the whole gallery, then in each camera's part of it."""

    name: str
    queries: int
    maps: list[float | None]


@dataclass(frozen=True)
class Findings:
    curves: list[Chart]
    cameras: list[str]
    hidden_cameras: int
    camera_rows: list[CameraRow]
    samples: list[Strip]
    failures: list[Strip]


def evaluation_report(
    path: files.PathLike, model: str, scores: Mapping[str, Any], evaluation: AnyEvaluation
) -> None:
    write_scores(
        path, scores, evaluation, title="Evaluation", facts={"Model": model}, stopped=None, training={}
    )


def write_scores(
    path: files.PathLike,
    scores: Mapping[str, Any],
    evaluation: AnyEvaluation | None,
    facts: Mapping[str, Any],
    **values: Any,
) -> None:
    """Writes the page of named models' scores, with what there is to show of the last one."""
    last: Any = next(reversed(list(scores.values())), {})
    write_page(
        path,
        "scores.html",
        facts={
            **facts,
            "Scored on": evaluation.name if evaluation else "nothing: there is no labelled test set",
        },
        scores=scores,
        sheet=scores and score_sheet(scores),
        by_joint="joints" in last and joint_sheet(last),
        findings=isinstance(evaluation, Evaluation) and findings(evaluation),
        **values,
    )


def findings(evaluation: Evaluation) -> Findings | None:
    """What there is to show of the model that was scored last. Nothing is embedded again."""
    outcome, protocol = evaluation.latest, evaluation.protocol
    if outcome is None:
        return None
    cmc = outcome.scores.cmc
    title = "CMC: queries with a match by this rank, %"
    curves = [line_chart(title, "rank", range(1, len(cmc) + 1), cmc, (min(cmc[0], 90), 100))]
    if outcome.roc is not None:
        curves.append(line_chart("ROC: true pairs accepted, %", "false pairs accepted, %", *outcome.roc))

    images = np.bincount(np.concatenate([protocol.query_cameras, protocol.gallery_cameras]))
    cameras = np.sort(np.argsort(-images[: len(evaluation.cameras)], kind="stable")[:SHOWN_CAMERAS])
    results = break_down(outcome.ranking, protocol, outcome.scores.ap_formula, cameras)
    samples, failures = (
        [_strip(evaluation, outcome.ranking, query, results.ap[query]) for query in queries]
        for queries in (_samples(results), _failures(results, protocol.query_people))
    )
    names = [str(name) for name in evaluation.cameras[cameras]]
    rows = [
        _camera_row(name, results, protocol.query_cameras == camera)
        for name, camera in zip(names, cameras, strict=True)
    ]
    hidden = len(evaluation.cameras) - len(cameras)
    return Findings(curves, names, hidden, [row for row in rows if row.queries], samples, failures)


def _camera_row(name: str, results: Breakdown, queries: np.ndarray) -> CameraRow:
    columns = [each[~np.isnan(each)] for each in (results.ap[queries], *results.ap_by_camera[queries].T)]
    return CameraRow(name, len(columns[0]), [100 * each.mean() if len(each) else None for each in columns])


def _samples(results: Breakdown) -> np.ndarray:
    """The middle query of each eighth of the queries by AP, so that the page flatters nothing."""
    order = np.argsort(-results.ap, kind="stable")[: np.isfinite(results.ap).sum()]
    return np.array([run[len(run) // 2] for run in np.array_split(order, min(len(order), SHOWN_QUERIES))])


def _failures(results: Breakdown, people: np.ndarray) -> np.ndarray:
    """The queries whose first match comes latest, one for each person."""
    order = np.argsort(-results.first_rank, kind="stable")[: (results.first_rank > 1).sum()]
    return order[np.sort(np.unique(people[order], return_index=True)[1])][:SHOWN_QUERIES]


def _strip(evaluation: Evaluation, ranking: Ranking, query: int, ap: float) -> Strip:
    def tile(split: str, row: int, rank: int | None = None, right: bool | None = None) -> Tile:
        images = getattr(evaluation.dataset, split)
        caption = [f"id {images.people[row]}"]
        caption += [] if images.cameras is None else [f"cam {images.cameras[row]}"]
        caption += [f"{ranking.queries[query] @ ranking.gallery[row]:.3f}"] if rank else []
        name = str(images.paths[row]).removeprefix(evaluation.dataset.root + os.sep)
        return Tile(thumbnail(evaluation.pixels(split, row)), name, caption, rank, right)

    rows, right = ranked_gallery(ranking, evaluation.protocol, query)
    first = int(right.argmax())
    places = sorted({*range(min(SHOWN_MATCHES, len(rows))), first})
    frame = tile("query", query)
    return Strip(
        f"{frame.name}: AP {100 * ap:.1f}, first match at rank {first + 1:,}",
        [frame],
        [tile("gallery", rows[place], place + 1, bool(right[place])) for place in places],
    )
