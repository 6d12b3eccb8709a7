"""Who crosses which camera's view, when, and by which way."""

from dataclasses import dataclass
from math import atan2, pi

import numpy as np

from reidjax.data.synthetic.people import Person, sample_person

WIDTH, HEIGHT = 512, 192
CAMERA_COUNT = 3
_NEAREST, _FARTHEST = 180, 140


@dataclass(frozen=True)
class Visit:
    """One person's walk through one camera's view."""

    number: int
    person: Person
    camera: int
    times: np.ndarray  # seconds at which the waypoints are reached
    waypoints: np.ndarray  # (n, 2): x and y of the ground below the person

    def pose(self, time: float) -> tuple[float, float, tuple[float, float], float]:
        """The phase, heading, position and height that `draw_person` takes."""
        x, y = (float(np.interp(time, self.times, values)) for values in self.waypoints.T)
        leg = min(int(np.searchsorted(self.times, time, "right")), len(self.times) - 1)
        across, nearer = self.waypoints[leg] - self.waypoints[leg - 1]
        # Depth is foreshortened, so a step down the image is a long one.
        return 2 * pi * x / 85, atan2(across, 6 * nearer), (x, y), 0.62 * y


def plan_visits(people: int, rng: np.random.Generator) -> list[Visit]:
    """Everyone crosses all cameras, in any order, and one of them twice.

    The first two cameras' views adjoin and overlap: a person can be in both at once.
    """
    visits = []
    for number in range(1, people + 1):
        person, pace = sample_person(rng), rng.uniform(65, 105)
        route = [*rng.permutation(CAMERA_COUNT).tolist(), int(rng.integers(CAMERA_COUNT))]
        start = 2.0 * (number - 1) + rng.uniform(0, 2)
        for camera, following in zip(route, [*route[1:], None], strict=True):
            xs = np.array([-20, *np.sort(rng.uniform(80, WIDTH - 80, 2)), WIDTH + 20])[:: rng.choice([-1, 1])]
            ys = np.clip(rng.uniform(_FARTHEST, _NEAREST) + rng.normal(0, 10, 4), _FARTHEST, _NEAREST)
            legs = np.hypot(np.diff(xs), 3 * np.diff(ys)) / (pace * rng.uniform(0.6, 1.3, 3))
            times = start + np.concatenate([[0], legs.cumsum()])
            visits.append(Visit(number, person, camera, times, np.column_stack([xs, ys])))
            start = times[-1] + (-2 if {camera, following} == {0, 1} else rng.uniform(3, 8))
    return visits
