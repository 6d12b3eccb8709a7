"""Random-access sources of records, such as lists and Grain or TFDS data sources, and the images in them."""

import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol

FIELDS = ("image", "person", "camera", "tracklet", "time", "split")

Field = str | int
"""A key or an attribute, with `/` between nested ones, or a place in a tuple."""


class RandomAccess(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, row: int, /) -> Any: ...


@dataclass(frozen=True, eq=False)
class Records:
    """Data whose fields have other names, as in `Records(source, image="crop", person="label")`.

    `source` is a random-access source, a dict of them by split, or the folder of a TFDS data set.
    """

    source: Any
    _: KW_ONLY
    image: Field | None = None
    person: Field | None = None
    camera: Field | None = None
    tracklet: Field | None = None
    time: Field | None = None
    split: Field | None = None

    def renamed(self) -> dict[str, Field]:
        return {name: field for name in FIELDS if (field := getattr(self, name)) is not None}


def field_of(record: Any, field: Field) -> Any:
    """None if the record lacks it."""
    if isinstance(field, int):
        return record[field] if isinstance(record, tuple | list) and field < len(record) else None
    if isinstance(record, Mapping) and field in record:
        return record[field]
    for key in field.split("/"):
        record = record.get(key) if isinstance(record, Mapping) else getattr(record, key, None)
    return record


class ImageColumn:
    """The images of a source's records, or its items if `field` is None.

    A source that is not `portable` is a user's own object. It may hold an open file, so it is read by one
    thread at a time, and never sent to another process.
    """

    def __init__(self, source: RandomAccess, field: Field | None, title: str, portable: bool) -> None:
        self.source, self.field, self.title, self.portable = source, field, title, portable
        self._turn: AbstractContextManager = nullcontext() if portable else threading.Lock()

    def __getitem__(self, row: int) -> Any:
        with self._turn:
            record = self.source[row]
        return record if self.field is None else field_of(record, self.field)


@dataclass(frozen=True, slots=True)
class RecordImage:
    """An image that stays in its source until it is read."""

    column: ImageColumn
    row: int

    def __str__(self) -> str:
        """Names sort as their rows do."""
        return f"{self.column.title} {self.row:07d}"

    def read(self) -> Any:
        return self.column[self.row]
