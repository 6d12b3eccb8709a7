"""How fast a run's steps are, and what share of its time they take."""

import time
from typing import Any

import jax


class Throughput:
    """Of this process. A stage's first call compiles, so it counts as time outside steps."""

    def __init__(self) -> None:
        self._began = self._mark = time.monotonic()
        self._stepping, self._images, self._compiled = 0.0, 0, False
        self._first_steps: float | None = None

    def begin_stage(self) -> None:
        self._compiled = False

    def begin_round(self) -> None:
        self._mark, self._images = time.monotonic(), 0

    def count(self, outputs: Any, images: int) -> None:
        """Notes a call that was just handed to the devices."""
        self._images += images
        if not self._compiled:
            jax.block_until_ready(outputs)
            self._compiled = True
            self.begin_round()
            self._first_steps = self._first_steps or round(self._mark - self._began, 1)

    def end_round(self) -> dict[str, float]:
        """The round's images a second, and the share in steps so far."""
        if not self._images:
            return {}
        seconds = max(time.monotonic() - self._mark, 1e-9)
        self._stepping += seconds
        return {"images_per_second": self._images / seconds, "share_in_steps": self._share()}

    def summary(self) -> dict[str, float | None]:
        return {"seconds_to_first_steps": self._first_steps, "share_in_steps": round(self._share(), 3)}

    def _share(self) -> float:
        return self._stepping / (time.monotonic() - self._began)
