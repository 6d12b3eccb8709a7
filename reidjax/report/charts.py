"""Line charts, as the coordinates that the page draws in SVG."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

WIDTH, HEIGHT = 280, 170
MOST_DOTS = 30

Span = tuple[float, float]


@dataclass(frozen=True)
class Chart:
    """Positions count from the plot's top left corner. A tick is a position and its label."""

    title: str
    x_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    points: list[tuple[float, float]]
    dotted: bool
    width: int = WIDTH
    height: int = HEIGHT


def line_chart(title: str, x_label: str, x: ArrayLike, y: ArrayLike, y_span: Span | None = None) -> Chart:
    across, x_ticks = _axis(np.asarray(x, float), None, 0, WIDTH)
    down, y_ticks = _axis(np.asarray(y, float), y_span, HEIGHT, 0)
    # Thousands of points of a ROC curve fall on the same spot.
    points = list(dict.fromkeys(zip(across.tolist(), down.tolist(), strict=True)))
    return Chart(title, x_label, x_ticks, y_ticks, points, dotted=len(points) <= MOST_DOTS)


def _axis(
    values: np.ndarray, span: Span | None, start: int, end: int
) -> tuple[np.ndarray, list[tuple[float, str]]]:
    """The values' positions on an axis that begins and ends at round numbers, and its ticks."""
    low, high = span or (values.min(), values.max())
    if math.isclose(low, high, rel_tol=1e-5):
        low, high = min(low, 0), max(high, 0) or 1
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 5.001 >= high - low)
    ticks = step * np.arange(math.floor(low / step + 1e-4), math.ceil(high / step - 1e-4) + 1)

    def place(numbers: np.ndarray) -> np.ndarray:
        return np.interp(numbers, ticks[[0, -1]], [start, end]).round(1)

    return place(values), [
        (at, f"{tick:,.7g}") for at, tick in zip(place(ticks).tolist(), ticks, strict=True)
    ]
