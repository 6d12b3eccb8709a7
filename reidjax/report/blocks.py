"""What a page is made of. A section's blocks are these, and paragraphs as plain text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from reidjax.report.charts import Chart


@dataclass(frozen=True)
class Table:
    """For a page or a terminal. A row's first cell is its name."""

    KIND: ClassVar[str] = "table"

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def score_table(columns: Mapping[str, str], rows: Mapping[str, Mapping[str, Any]], note: str = "") -> Table:
    """Named rows of percentages. `columns` gives the keys to show, and their titles."""
    cells = [[name, *(f"{row[key]:.1f}" for key in columns)] for name, row in rows.items()]
    return Table(["", *columns.values()], cells, note)


@dataclass(frozen=True)
class ShadedRow:
    name: str
    count: int
    percentages: Sequence[float | None]


@dataclass(frozen=True)
class ShadedTable:
    """Percentages, shaded by their size: for each row one over all, then one for each of `columns`."""

    KIND: ClassVar[str] = "shaded_table"

    header: tuple[str, str, str, str]
    """The titles of the names, the counts, the first percentages, and all of `columns`."""
    columns: Sequence[str]
    rows: Sequence[ShadedRow]


@dataclass(frozen=True)
class Curves:
    KIND: ClassVar[str] = "curves"

    charts: Sequence[Chart]
    heading: str = ""
    """Curves under a heading are many, and are drawn smaller."""


@dataclass(frozen=True)
class Tile:
    """A picture with its caption. `right` says whether it answers the query, where that is known."""

    picture: str | None
    name: str
    caption: Sequence[str]
    rank: int | None = None
    right: bool | None = None


@dataclass(frozen=True)
class Strip:
    """A row of pictures: a query's frames, and its matches."""

    KIND: ClassVar[str] = "strip"

    heading: str
    frames: Sequence[Tile]
    matches: Sequence[Tile]


@dataclass(frozen=True)
class Lane:
    """A row of a timeline."""

    name: str
    spans: Sequence[tuple[float, float, str]]
    """Each one's start and end, as shares of the whole time, and its label."""


@dataclass(frozen=True)
class Profile:
    """One person's pictures, and their timeline if times are known."""

    KIND: ClassVar[str] = "profile"

    id: str
    heading: str
    note: str
    tiles: Sequence[Tile]
    lanes: Sequence[Lane] = ()


Block = str | Table | ShadedTable | Curves | Strip | Profile


@dataclass(frozen=True)
class Section:
    id: str
    title: str
    blocks: Sequence[Block]
