"""A constant-velocity Kalman filter in continuous time, for many boxes at once.

A box is its centre's x and y, its width and its height. The four are filtered apart, so each needs five
numbers: value, velocity, their variances and their covariance. Noise is measured in the box's heights
and in seconds, so that one setting suits every resolution and frame rate.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from reidjax.tracking.boxes import Boxes

States = Float[np.ndarray, "5 ... 4"]
Measured = Float[np.ndarray, "2 ... 4"]
"""Values and their variances."""

# Standard deviations: of a detector's surest box, of a newcomer's velocity, and of what a second adds to a
# velocity and, as when the camera shakes, to a value.
DETECTOR = np.array([0.02, 0.025, 0.025, 0.04])
FIRST_VELOCITY = np.array([0.4, 0.06, 0.035, 0.15])
ACCELERATION = np.array([0.16, 0.03, 0.02, 0.06])
DRIFT = np.array([0.07, 0.07, 0.09, 0.1])
# A box that scores 0 has this many times the variance of one that scores 1.
DOUBT = 30.0
# Detectors err wildly at times, so errors are scored by Student's t with these degrees of freedom.
TAILS = 4.5
# Heights a second. A walk is about 0.8.
STILL = 0.1

_TO_CENTRES = np.array([[0.5, 0, -1, 0], [0, 0.5, 0, -1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]])


class View(NamedTuple):
    """The picture's left and right edges, as far as boxes have shown them. Detections may come alone."""

    left: float = np.inf
    right: float = -np.inf

    def including(self, boxes: Boxes) -> "View":
        return View(min(self.left, boxes[:, 0].min()), max(self.right, boxes[:, 2].max()))

    def outside(self, states: States) -> Bool[np.ndarray, " n"]:
        """Which boxes reach well past an edge."""
        centres, reach = states[0, :, 0], 0.3 * states[0, :, 2]
        return (centres - reach < self.left) | (centres + reach > self.right)


def measure(boxes: Boxes, scores: Float[np.ndarray, " n"]) -> Measured:
    values = boxes @ _TO_CENTRES
    doubt = DOUBT - (DOUBT - 1) * scores.clip(0, 1)
    return np.array([values, (DETECTOR * values[:, 3:]) ** 2 * doubt[:, None]])


def started(measured: Measured) -> States:
    value, noise = measured
    still = np.zeros_like(value)
    return np.array([value, still, noise, still, (FIRST_VELOCITY * value[..., 3:]) ** 2])


def moving(states: States) -> Bool[np.ndarray, " n"]:
    return np.linalg.norm(states[1], axis=-1) > STILL * states[0, ..., 3]


def predicted(states: States, seconds: Float[np.ndarray, "..."]) -> States:
    value, velocity, variance, covariance, velocity_variance = states
    step, area = seconds[..., None], value[..., 3:] ** 2
    noise = ACCELERATION**2 * area * step
    return np.array(
        [
            value + velocity * step,
            velocity,
            variance + step * (2 * covariance + step * (velocity_variance + noise / 3) + DRIFT**2 * area),
            covariance + step * (velocity_variance + noise / 2),
            velocity_variance + noise,
        ]
    )


def corrected(states: States, measured: Measured) -> States:
    value, velocity, variance, covariance, velocity_variance = states
    total = variance + measured[1]
    gain, velocity_gain, error = variance / total, covariance / total, measured[0] - value
    return np.array(
        [
            value + gain * error,
            velocity + velocity_gain * error,
            variance - gain * variance,
            covariance - gain * covariance,
            velocity_variance - velocity_gain * covariance,
        ]
    )


def log_likelihood(states: States, measured: Measured) -> Float[np.ndarray, "..."]:
    """How well boxes fit predictions: 0 for a sure box just where it was certain to be, and else lower."""
    value, noise = measured
    total = states[2] + noise
    surprise = (TAILS + 1) * np.log1p((value - states[0]) ** 2 / (TAILS * total))
    return -0.5 * (surprise + np.log(total / (DETECTOR * value[..., 3:]) ** 2)).sum(axis=-1)
