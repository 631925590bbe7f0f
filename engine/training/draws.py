"""Which examples each step trains on.

This is a pure function of the seed and the step, so a resumed run needs no random state.
"""

import math

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
CHUNK_EXAMPLES = 8192
MOST_SHUFFLED = 2**24  # shuffling more takes seconds and gigabytes


class Draws:
    def __init__(self, population: int, seed: int, order: str) -> None:
        self.population = population
        self.seed = seed
        self._order = order
        self._shuffled: tuple[int, Indices] = (-1, np.empty(0, np.int64))

    @staticmethod
    def steps_per_chunk(batch_size: int) -> int:
        return max(1, CHUNK_EXAMPLES // batch_size)

    def chunk(self, number: int, batch_size: int) -> Indices:
        """The examples of several consecutive steps, a row each: drawing them together is much faster."""
        count = self.steps_per_chunk(batch_size) * batch_size
        if self._order == "random":
            drawn = np.random.default_rng([self.seed, number]).integers(self.population, size=count)
        else:
            epochs, places = np.divmod(np.arange(number * count, (number + 1) * count), self.population)
            cuts = np.flatnonzero(np.diff(epochs)) + 1
            parts = zip(epochs[np.append(0, cuts)], np.split(places, cuts), strict=True)
            drawn = np.concatenate([self._in_epoch(int(epoch), part) for epoch, part in parts])
        return drawn.reshape(-1, batch_size)

    def step(self, step: int, batch_size: int) -> Indices:
        number, row = divmod(step, self.steps_per_chunk(batch_size))
        drawn: Indices = self.chunk(number, batch_size)[row]
        return drawn

    def _in_epoch(self, epoch: int, places: Indices) -> Indices:
        if self.population <= MOST_SHUFFLED:
            return self._epoch(epoch)[places]
        # A stride that shares no factor with the population also visits everything once, and needs no table.
        stride, first = np.random.default_rng([self.seed, epoch]).integers(2**30, 2**31, size=2).tolist()
        while math.gcd(stride, self.population) > 1:
            stride += 1
        strided: Indices = (first + places.astype(np.uint64) * np.uint64(stride)) % np.uint64(self.population)
        return strided.astype(np.int64)

    def _epoch(self, epoch: int) -> Indices:
        if self._shuffled[0] != epoch:
            self._shuffled = (epoch, np.random.default_rng([self.seed, epoch]).permutation(self.population))
        return self._shuffled[1]
