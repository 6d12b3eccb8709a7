"""What lies behind a set's scores: each query's result, overall and in each camera."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from reidjax.retrieval.ranking import Ranking
from reidjax.retrieval.scores import ApFormula, Protocol, measure


class Breakdown(NamedTuple):
    """A row for each query. NaN stands where there is no match."""

    ap: Float[np.ndarray, " q"]
    first_rank: Float[np.ndarray, " q"]
    ap_by_camera: Float[np.ndarray, "q cameras"]
    """The AP if the gallery held that camera's images only."""


def break_down(
    ranking: Ranking, protocol: Protocol, ap_formula: ApFormula, cameras: Int[np.ndarray, " cameras"]
) -> Breakdown:
    """`cameras` are numbered as in `protocol`."""
    columns = {camera: column for column, camera in enumerate(cameras, 2)}
    images = {camera: np.flatnonzero(protocol.gallery_cameras == camera) for camera in cameras}

    def measure_query(query: int, distances: np.ndarray) -> np.ndarray:
        row = np.full(2 + len(cameras), np.nan)
        matches, ignored = protocol.matches_and_ignored(query)
        seen_by = protocol.gallery_cameras[matches]
        for camera in columns.keys() & set(seen_by):
            places = images[camera].searchsorted(matches[seen_by == camera])
            # Ignored images are in the query's own camera, where it has no match.
            if within := measure(distances[images[camera]], places, ignored[:0], ap_formula):
                row[columns[camera]] = within.ap
        if overall := measure(distances, matches, ignored, ap_formula):
            row[:2] = overall.ap, overall.first_rank
        return row

    rows = np.array(ranking.map(measure_query))
    return Breakdown(rows[:, 0], rows[:, 1], rows[:, 2:])


def ranked_gallery(
    ranking: Ranking, protocol: Protocol, query: int
) -> tuple[Int[np.ndarray, " n"], Bool[np.ndarray, " n"]]:
    """The gallery images that count for a query, in the order that is scored, and which are its matches."""
    matches, ignored = protocol.matches_and_ignored(query)
    right = np.isin(np.arange(len(ranking.gallery)), matches)
    order = np.lexsort((right, ranking.distances(query)))
    order = order[~np.isin(order, ignored)]
    return order, right[order]
