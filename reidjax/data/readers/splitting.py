"""Test people and queries, for a labelled set that names none.

The draw depends on names alone, not on a run's seed or the order of rows, so all commands see one split.
"""

import hashlib
from dataclasses import replace

import numpy as np

from reidjax.data.readers.names import distractors
from reidjax.data.records import Dataset, Split, joined, numbered
from reidjax.errors import UserError

TEST_SHARE = 0.25
FEWEST_PEOPLE = 2
"""On either side: one person can be neither ranked nor told from another."""


def with_drawn_split(dataset: Dataset) -> Dataset:
    """Holds out a quarter of the people who can be scored, from a set that is all in `train`."""
    everything = dataset.train
    if everything.people is None:
        return dataset
    no_one = distractors(everything)
    people = len(np.unique(everything.people[~no_one]))
    candidates = sorted(_scorable(everything), key=_lot)
    count = max(FEWEST_PEOPLE, round(TEST_SHARE * len(candidates)))
    if len(candidates) < count or people - count < FEWEST_PEOPLE:
        note = f"no one is held out for scoring: that needs four people, two of them {_need(everything)}"
        return replace(dataset, notes=(*dataset.notes, note))
    held_out = np.isin(everything.people, candidates[:count]) | no_one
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
    if dataset.train.people is not None and not (len(dataset.query) or len(test)):
        note = (
            "no one is held out for scoring, since every image is marked `train`, by its folder's name or by "
            "its `split`"
        )
        return replace(dataset, notes=(*dataset.notes, note))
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
        note = f"no queries can be drawn: that needs a test person {_need(test)}"
        return replace(dataset, notes=(*dataset.notes, note))
    taken = is_query
    if not _has_cameras(test):
        # Scoring ignores a query's own camera only if there are others, and the next frame is no real match.
        sightings = _sightings(test)
        taken = np.isin(sightings, sightings[is_query])
    query, gallery = test.take(np.flatnonzero(is_query)), test.take(np.flatnonzero(~taken))
    frames = int((taken & ~is_query).sum())
    skipped = dataset.skipped | ({"in the tracklet of a query": frames} if frames else {})
    note = f"{len(query):,} of the {len(test):,} test images are taken as queries"
    return replace(dataset, query=query, gallery=gallery, skipped=skipped, notes=(*dataset.notes, note))


def all_scored(dataset: Dataset) -> Dataset:
    """Makes every image a test image."""
    train, test = dataset.train, joined([dataset.query, dataset.gallery])
    if not len(train):
        return with_drawn_queries(dataset)
    everything = joined([train, test])
    if train.people is None or everything.people is None:
        raise UserError(
            f"--score-all needs every image's person, and {dataset.root} has unlabelled ones. "
            "Give them with --folders, --pattern or a manifest, or leave it out."
        )
    # MSMT17 and others count their training and test people from the same number.
    if test.people is not None and np.isin(train.people.astype(str), test.people.astype(str)).any():
        raise UserError(
            f"The splits of {dataset.root} share names, which may be different people's. "
            "Name one split's folder, or leave out --score-all."
        )
    if everything.cameras is None and (_has_cameras(train) or _has_cameras(test)):
        raise UserError(
            f"Only some splits of {dataset.root} have cameras. Give them for all, or leave out --score-all."
        )
    # An image may be both a query and in the gallery.
    once = np.array(list({str(path): row for row, path in enumerate(everything.paths)}.values()))
    return with_drawn_queries(replace(dataset, train=Split(), query=Split(), gallery=everything.take(once)))


def _has_cameras(split: Split) -> bool:
    return split.cameras is not None and len(np.unique(split.cameras)) > 1


def _need(split: Split) -> str:
    if _has_cameras(split):
        return "in two cameras"
    return "with two images" if split.tracklets is None else "in two tracklets"


def _sightings(split: Split) -> np.ndarray:
    """A number that a person's images share within a camera or, in a set with one camera, a tracklet."""
    count = len(split)
    if _has_cameras(split):
        within = numbered(split.cameras, count)
    elif split.tracklets is None:
        within = np.arange(count)
    else:
        within = np.where(split.tracklets == "", np.arange(count), count + numbered(split.tracklets, count))
    return numbered(split.people, count).astype(np.int64) * 2 * count + within


def _scorable(split: Split) -> list[str]:
    """The people who are sighted twice."""
    assert split.people is not None
    firsts = np.unique(_sightings(split), return_index=True)[1]
    people, counts = np.unique(split.people[firsts[~distractors(split)[firsts]]], return_counts=True)
    return people[counts > 1].tolist()


def _lot(person: str) -> bytes:
    """A hash, where a shuffle would deal everyone anew whenever a person is added."""
    return hashlib.sha256(str(person).encode(errors="surrogateescape")).digest()
