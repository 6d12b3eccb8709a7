"""A gallery sorted into people: `people.csv` and `people.html`."""

import csv
import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from jaxtyping import Int

from reidjax import files
from reidjax.data.readers.manifests import GROUPED, PEOPLE_PAGE, write_table
from reidjax.data.records import UNKNOWN_CAMERA
from reidjax.errors import UserError
from reidjax.reid.people_page import Seen, write_people_page
from reidjax.report.page import is_page
from reidjax.retrieval.centroids import label_sums
from reidjax.retrieval.embeddings import Embeddings
from reidjax.retrieval.grouping import group_people
from reidjax.vectors import unit_length

COLUMNS = ["path", "person"]


def people_of(gallery: Embeddings, tracklets: Sequence[str]) -> Int[np.ndarray, " n"]:
    """Each image's person, from 1. The images of a tracklet, where it has a name, stay together."""
    known: dict[object, int] = {}
    keys = enumerate(zip(_cameras(gallery), tracklets, strict=True))
    units = np.array([known.setdefault(key if key[1] else row, len(known)) for row, key in keys])
    cameras = None if gallery.cameras is None else gallery.cameras[np.unique(units, return_index=True)[1]]
    return 1 + group_people(unit_length(label_sums(gallery.features, units)), cameras)[units]


@dataclass(frozen=True)
class Groups:
    folder: Path

    @property
    def table(self) -> Path:
        return self.folder / GROUPED

    @property
    def page(self) -> Path:
        return self.folder / PEOPLE_PAGE

    def check(self) -> None:
        """Refuses to replace anything but an earlier grouping."""
        files.check_replaceable(self.page, "a page", is_page)
        # A user's own list of people has the same columns, but no page beside it.
        files.check_replaceable(self.table, "a grouping", lambda file: self.page.exists() and _is_table(file))
        if self.page.exists() and (self.folder / "tracks.csv").exists():
            raise UserError(f"{self.page} shows the people of `reidjax track`. Choose another --out.")

    def write(self, gallery: Embeddings, people: Int[np.ndarray, " n"], facts: Mapping[str, str]) -> None:
        seen = [
            Seen(int(person), camera, image, str(image))
            for person, camera, image in zip(people, _cameras(gallery), gallery.paths, strict=True)
        ]
        write_people_page(self.page, facts, sorted(seen, key=lambda each: (each.person, each.camera)))
        paths = (os.path.abspath(path) if isinstance(path, str) else path for path in gallery.paths)
        write_table(self.table, COLUMNS, zip(paths, people, strict=True))


def _cameras(gallery: Embeddings) -> list[str]:
    return (
        [UNKNOWN_CAMERA] * len(gallery.paths) if gallery.cameras is None else list(map(str, gallery.cameras))
    )


def _is_table(file: IO[bytes]) -> bool:
    text = file.read().decode()
    header, *rows = csv.reader(io.StringIO(text, newline=""))
    return header == COLUMNS and text.endswith("\r\n") and all(person.isdecimal() for _, person in rows)
