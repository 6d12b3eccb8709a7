"""Each track's appearance, and how much a similarity says.

Footage labels itself: a track's boxes show one person. So what all boxes share (the camera's light) and
what varies along a track (pose, background, a loose box) can be measured and played down. This is
within-class covariance normalisation. Distances are then counted in multiples of the usual one along
a track, so that one setting serves any model and camera.
"""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import linalg
from threadpoolctl import ThreadpoolController

from reidjax.vectors import unit_length

Features = Float[np.ndarray, "n d"]

# Log odds of a perfect similarity, and what each multiple of one person's usual distance takes off.
BEST, SLOPE = 12.0, 5.5
LEAST_DISTANCE = 0.1
# Past this usual distance, strangers, who are about 1 apart, would pass for one person. The odds are then
# those of two Gaussians of this spread, which tend to even as the model tells less.
WEAK_FROM, SPREAD = 0.5, 0.1
# They are even this far from the usual distance towards 1, since linking mends a split but not a mix-up.
EVEN = 0.2
# That needs this many frames with several people. Less the mean of one person, their views are just noise.
LEAST_COMPANY = 5
# Until this many boxes, the usual distance lags behind the statistics.
SETTLED = 50
MEAN_SECONDS = 10.0
WEAK_WEIGHT = 0.1
SHRINKAGE = 0.5
# The statistics follow about this many boxes, since the light changes.
MEMORY = 20_000

# These matmuls are small, and BLAS's waiting threads would take the cores from the model.
_on_one_thread = ThreadpoolController().wrap(limits=1, user_api="blas")


class Appearance:
    """Rows are the live tracks."""

    def __init__(self, width: int) -> None:
        self.means = np.empty((0, width), np.float32)
        """The mean of each track's recent features."""
        self._weights = np.empty(0)
        self._mean = np.zeros(width, np.float32)
        self._scatter = np.zeros((width, width), np.float32)
        self._whitening = np.eye(width, dtype=np.float32)
        self._count = self._company = 0
        self._usual = 0.7
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []

    @_on_one_thread
    def log_odds(self, first: Features, second: Features) -> Float[np.ndarray, "n m"]:
        """That two features, or means of features, show one person."""
        distances, usual = 1 - self._projected(first) @ self._projected(second).T, min(self._usual, 1)
        odds = BEST - SLOPE * distances / self._usual
        if usual < WEAK_FROM or self._company < LEAST_COMPANY or 0 < self._count < SETTLED:
            return odds
        return np.minimum(odds, (1 - usual) * (usual + EVEN * (1 - usual) - distances) / SPREAD**2)

    def _projected(self, features: Features) -> Features:
        return unit_length((features - self._mean) @ self._whitening)

    def start(self, features: Features) -> None:
        self.means = np.concatenate([self.means, features])
        self._weights = np.append(self._weights, np.ones(len(features)))

    def keep(self, rows: Bool[np.ndarray, " tracks"]) -> None:
        self.means, self._weights = self.means[rows], self._weights[rows]

    def update(
        self,
        rows: Int[np.ndarray, " n"],
        features: Features,
        strong: Bool[np.ndarray, " n"],
        moving: Bool[np.ndarray, " n"],
        seconds: Float[np.ndarray, " n"],
    ) -> None:
        """Gives tracks their next boxes, `seconds` after their last.

        Someone who stands still shows one view over and over. Statistics of that would make any other
        view look like a stranger's.
        """
        changes, weights = features - self.means[rows], np.where(strong, 1, WEAK_WEIGHT)
        self._weights[rows] = self._weights[rows] * np.exp(-weights * seconds / MEAN_SECONDS) + weights
        self.means[rows] += (weights / self._weights[rows])[:, None] * changes
        self._company += len(rows) > 1
        self._waiting += zip(features[moving], changes[moving], strict=True)
        # Refitting is cubic in the width, so it grows rarer as there is less to learn.
        if len(self._waiting) > 4 + self._count / 8:
            self._refit()

    @_on_one_thread
    def _refit(self) -> None:
        features, changes = np.array(self._waiting).swapaxes(0, 1)
        # Measured before these boxes are learnt from, as the next ones will be.
        distances = 1 - (self._projected(features) * self._projected(features - changes)).sum(axis=1)
        self._usual += (max(float(np.median(distances)), LEAST_DISTANCE) - self._usual) / 4
        self._waiting.clear()
        kept, width = min(self._count, MEMORY), len(self._mean)
        self._scatter = self._scatter * (kept / max(self._count, 1)) + changes.T @ changes
        self._count = kept + len(features)
        self._mean += (features - self._mean).sum(axis=0) / self._count
        # With fewer boxes than dimensions, the scatter says little.
        ridge = (SHRINKAGE + width / self._count) * float(np.trace(self._scatter)) / width + 1e-6
        identity = np.eye(width, dtype=np.float32)
        self._whitening = linalg.solve_triangular(linalg.cholesky(self._scatter + ridge * identity), identity)
