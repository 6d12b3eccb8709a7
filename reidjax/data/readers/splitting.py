"""Test people and queries, for a labelled set that names none.

The draw depends on names alone, not on a run's seed or the order of rows, so all commands see one split.
"""

import hashlib
from dataclasses import replace

import numpy as np

from reidjax.data.records import Dataset, Split, numbered

TEST_SHARE = 0.25
FEWEST_PEOPLE = 2
"""On either side: one person can be neither ranked nor told from another."""


def with_drawn_split(dataset: Dataset) -> Dataset:
    """Holds out a quarter of the people who can be scored, from a set that is all in `train`."""
    everything = dataset.train
    if everything.people is None:
        return dataset
    people = everything.counts()["people"]
    candidates = sorted(_scorable(everything), key=_lot)
    count = max(FEWEST_PEOPLE, round(TEST_SHARE * len(candidates)))
    if len(candidates) < count or people - count < FEWEST_PEOPLE:
        need = "in two cameras" if everything.counts()["cameras"] > 1 else "with two images"
        note = f"no one is held out for scoring: that takes four people, two of them {need}"
        return replace(dataset, notes=(*dataset.notes, note))
    held_out = np.isin(everything.people, candidates[:count])
    train, gallery = everything.take(np.flatnonzero(~held_out)), everything.take(np.flatnonzero(held_out))
    note = (
        f"no splits are given, so {count:,} of {people:,} people ({len(gallery):,} images) are held out "
        "for scoring, and never trained on"
    )
    return with_drawn_queries(replace(dataset, train=train, gallery=gallery, notes=(*dataset.notes, note)))


def with_drawn_queries(dataset: Dataset) -> Dataset:
    """Where there are no queries, takes one out of the gallery for each person in each camera.

    A person's only image in a camera stays, to be found, unless that would leave them with no query.
    """
    test = dataset.gallery
    if len(dataset.query) or test.people is None:
        return dataset
    views: dict[str, list[np.ndarray]] = {person: [] for person in _scorable(test)}
    for rows in test.groups(test.people):
        views.get(test.people[rows[0]], []).append(rows)
    is_query = np.zeros(len(test), bool)
    for seen in views.values():
        for rows in [rows for rows in seen if len(rows) > 1] or seen[:1]:
            is_query[min(rows, key=lambda row: str(test.paths[row]))] = True
    if not is_query.any():
        return dataset
    query, gallery = test.take(np.flatnonzero(is_query)), test.take(np.flatnonzero(~is_query))
    note = f"{len(query):,} of the {len(test):,} test images are taken as queries"
    return replace(dataset, query=query, gallery=gallery, notes=(*dataset.notes, note))


def _scorable(split: Split) -> list[str]:
    """The people in two cameras or, in a set with one camera, in two images."""
    assert split.people is not None
    sightings = split.people
    if numbered(split.cameras, len(split)).any():
        sightings = split.people[[rows[0] for rows in split.groups(split.people)]]
    people, counts = np.unique(sightings, return_counts=True)
    return people[counts > 1].tolist()


def _lot(person: str) -> bytes:
    """A hash, where a shuffle would deal everyone anew whenever a person is added."""
    return hashlib.sha256(str(person).encode(errors="surrogateescape")).digest()
