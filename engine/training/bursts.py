"""Steps are taken in bursts short enough to keep the engine responsive. Their size never changes a result."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

BURST_SECONDS = 0.04


class BurstTimer:
    def __init__(self) -> None:
        self.size = 1
        self.last_seconds = 0.0
        self._steps = self._seconds = 0.0

    @property
    def steps_per_second(self) -> float:
        return self._steps / max(self._seconds, 1e-9)

    @contextmanager
    def timing(self, steps: int) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.last_seconds = time.perf_counter() - started
        self._steps = 0.95 * self._steps + steps
        self._seconds = 0.95 * self._seconds + self.last_seconds
        self.size = max(1, min(4 * self.size, int(BURST_SECONDS * steps / max(self.last_seconds, 1e-9))))
