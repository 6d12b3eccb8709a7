"""Plain tables for standard output."""

from collections.abc import Mapping, Sequence
from typing import Any

SCORE_COLUMNS = {"map": "mAP", "rank1": "rank-1", "rank5": "rank-5", "rank10": "rank-10", "minp": "mINP"}


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The first column is aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in (header, *rows))
    return "\n".join("  ".join(cells) for cells in lines)


def score_table(scores: Mapping[str, Mapping[str, Any]]) -> str:
    """A row for each named model, and a line on how they were scored."""
    rows = [[name, *(f"{row[key]:.1f}" for key in SCORE_COLUMNS)] for name, row in scores.items()]
    last = list(scores.values())[-1]
    formula = "mean precision at the hits" if last["ap_formula"] == "hits" else "the area of trapezoids"
    note = f"{last['queries']:,} queries; {last['skipped_queries']:,} more have no match. AP is {formula}."
    return table(["", *SCORE_COLUMNS.values()], rows) + "\n" + note


def printable(name: str) -> str:
    """A line break or an escape code in a name must not reach the terminal."""
    return name if name.isprintable() else repr(str(name))
