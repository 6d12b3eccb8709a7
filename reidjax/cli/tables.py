"""Plain tables for standard output."""

from collections.abc import Mapping, Sequence
from typing import Any

from reidjax.report.scores import Sheet, score_sheet


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The first column is aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in (header, *rows))
    return "\n".join("  ".join(cells) for cells in lines)


def sheet_table(sheet: Sheet) -> str:
    return table(sheet.header, [[printable(name), *cells] for name, *cells in sheet.rows])


def score_table(scores: Mapping[str, Mapping[str, Any]]) -> str:
    """A row for each named model, and a line on how they were scored."""
    sheet = score_sheet(scores)
    return f"{sheet_table(sheet)}\n{sheet.note}"


def printable(name: str) -> str:
    """A line break or an escape code in a name must not reach the terminal."""
    return name if name.isprintable() else repr(str(name))
