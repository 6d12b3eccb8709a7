"""Scores as a table, for the terminal and for pages."""

from collections.abc import Mapping
from typing import Any, NamedTuple

RETRIEVAL = {"map": "mAP", "rank1": "rank-1", "rank5": "rank-5", "rank10": "rank-10", "minp": "mINP"}
KEYPOINTS = {"f1": "F1", "ppv": "PPV", "tpr": "TPR", "pck": "PCK"}

Rows = Mapping[str, Mapping[str, Any]]


class Sheet(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    note: str
    """How the figures were scored."""


def score_sheet(scores: Rows) -> Sheet:
    """A row for each named model."""
    last = list(scores.values())[-1]
    if "joints" in last:
        note = (
            f"{last['people']:,} people and {len(last['joints'])} joints. Found means a confidence of "
            f"{last['threshold']:g}, and right means within {last['radius']:g} of the box's longer side."
        )
        return _sheet(KEYPOINTS, scores, note)
    formula = "mean precision at the hits" if last["ap_formula"] == "hits" else "the area of trapezoids"
    note = f"{last['queries']:,} queries; {last['skipped_queries']:,} more have no match. AP is {formula}."
    return _sheet(RETRIEVAL, scores, note)


def joint_sheet(scores: Mapping[str, Any]) -> Sheet:
    """A row for each joint of one keypoint model."""
    return _sheet(KEYPOINTS, scores["joints"], "")


def _sheet(columns: Mapping[str, str], rows: Rows, note: str) -> Sheet:
    cells = [[name, *(f"{row[key]:.1f}" for key in columns)] for name, row in rows.items()]
    return Sheet(["", *columns.values()], cells, note)
