"""Lines of numbers, as programs and spreadsheets write them."""

import csv
import re
from collections.abc import Iterable

_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMALS = re.compile(r"[-+]?(?:\d*|[\d.]+(?=,)|[\d,]+(?=\.))([.,])\d+")
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_SPACED = re.compile(r"(?<=\d)[\s'’](?=\d{3}\b)")


def split(line: str) -> list[str]:
    """A line's cells, without the empty ones at its end. A quoted cell is one cell."""
    # The comma comes last: beside another separator, it is part of a number.
    separator = next((each for each in ";\t|," if line.count(each) >= 4), " ")
    text = " ".join(line.split()) if separator == " " else line
    row = next(csv.reader([text[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1].strip(",;|"):
        cells.pop()
    # A spreadsheet that read each line as one cell saves it in quotation marks.
    return split(cells[0]) if len(cells) == 1 and line.startswith('"') else cells


def decimal_mark(cells: Iterable[str]) -> str:
    """The mark of the first number that shows it. If none does, a cell such as 1,022 is a `ValueError`."""
    doubtful = None
    for cell in cells:
        if _EITHER_MARK.fullmatch(cell):
            doubtful = doubtful or (cell if "," in cell else None)
        elif match := _DECIMALS.fullmatch(cell):
            return match[1]
    if doubtful:
        raise ValueError(doubtful)
    return "."


def number(cell: str, mark: str) -> float:
    """A cell's value, in a file whose decimal mark is `mark`."""
    if mark == ".":
        try:
            return float(cell)
        except ValueError:
            pass
    if cell.endswith("%"):
        return number(cell[:-1].strip(), mark) / 100
    cell = _SPACED.sub("", cell).replace("−", "-")
    if _GROUPED[mark].fullmatch(cell):
        cell = cell.replace("," if mark == "." else ".", "")
    return float(cell.replace(",", "."))
