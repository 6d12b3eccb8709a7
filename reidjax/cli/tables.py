"""Plain tables for standard output."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reidjax.report.blocks import Table


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The first column is aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in (header, *rows))
    return "\n".join("  ".join(cells) for cells in lines)


def plain(block: "Table | str") -> str:
    """A report's table with its note, or its paragraph."""
    if isinstance(block, str):
        return block
    rows = [[printable(name), *cells] for name, *cells in block.rows]
    return "\n".join(filter(None, [table(block.header, rows), block.note]))


def printable(name: object) -> str:
    """A line break or an escape code in a name must not reach the terminal."""
    return str(name) if str(name).isprintable() else repr(str(name))
