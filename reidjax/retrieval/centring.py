"""Features without what each camera adds to all its images."""

import numpy as np
from jaxtyping import Float, Int

from reidjax.data.records import UNKNOWN_CAMERA, members
from reidjax.retrieval.centroids import camera_means
from reidjax.vectors import unit_length

# A larger gallery's means come from about this many rows, so that it is neither copied nor read twice.
SAMPLED_ROWS, FEWEST_A_CAMERA = 32_768, 128


class CentredGallery:
    """Reads like the gallery with each camera's mean taken off, and centres only the rows asked for.

    An image of an unknown camera, or of one that the gallery lacks, loses the mean that is nearest to it.
    """

    def __init__(self, features: Float[np.ndarray, "g d"], cameras: np.ndarray) -> None:
        self._features = features
        self._names = np.setdiff1d(cameras.astype(str), [UNKNOWN_CAMERA])
        self._cameras = self._numbered(cameras)
        rows = np.flatnonzero(self._cameras >= 0)
        if len(rows) > SAMPLED_ROWS:
            share = max(FEWEST_A_CAMERA, SAMPLED_ROWS // len(self._names))
            samples = [each[:: -(-len(each) // share)] for each in members(self._cameras[rows])]
            rows = rows[np.concatenate(samples)]
        self._means = camera_means(np.asarray(features[rows], np.float32), self._cameras[rows])

    def __len__(self) -> int:
        return len(self._features)

    def __getitem__(self, rows: slice | Int[np.ndarray, " n"]) -> Float[np.ndarray, "n d"]:
        return self._centred(self._features[rows], self._cameras[rows])

    def queries(
        self, features: Float[np.ndarray, "q d"], cameras: np.ndarray | None = None
    ) -> Float[np.ndarray, "q d"]:
        """Other images, centred by the gallery's means."""
        numbers = np.full(len(features), -1) if cameras is None else self._numbered(cameras)
        return self._centred(features, numbers)

    def _numbered(self, cameras: np.ndarray) -> Int[np.ndarray, " n"]:
        names = cameras.astype(str)
        return np.where(np.isin(names, self._names), np.searchsorted(self._names, names), -1)

    def _centred(self, features: np.ndarray, cameras: Int[np.ndarray, " n"]) -> Float[np.ndarray, "n d"]:
        features, cameras, unknown = np.asarray(features, np.float32), cameras.copy(), cameras < 0
        closeness = np.einsum("nd,cd->nc", features[unknown], self._means) - (self._means**2).sum(1) / 2
        cameras[unknown] = closeness.argmax(1)
        return unit_length(features - self._means[cameras])
