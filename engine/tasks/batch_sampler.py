"""Which examples each step trains on.

This is a pure function of the seed and the step, so a resumed run needs no random state.
"""

import math

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
CHUNK_EXAMPLES = 8192  # In random order, about this many indices are drawn at once.
MOST_EPOCHS_A_STEP = 1024  # A batch that spans more epochs than this is not shuffled, to save time.
MOST_SHUFFLED = 2**24  # Shuffling more examples takes seconds and gigabytes.


class BatchSampler:
    def __init__(self, population: int, seed: int, order: str) -> None:
        self.population = population  # the number of examples
        self.seed = seed
        self._order = order  # "random" samples with replacement, and "epochs" shuffles once an epoch.
        self._shuffled: tuple[int, Indices] = (-1, np.empty(0, np.int64))  # the last epoch and its order

    def step(self, step: int, batch_size: int) -> Indices:
        drawn: Indices = self.steps(range(step, step + 1), batch_size)[0]
        return drawn

    def steps(self, steps: range, batch_size: int) -> Indices:
        """Return a row of example numbers for each step. A batch may span the end of an epoch."""
        random = self._order == "random"
        period = max(1, CHUNK_EXAMPLES // batch_size) * batch_size if random else self.population
        first, stop = steps.start * batch_size, steps.stop * batch_size
        if not random and batch_size > MOST_EPOCHS_A_STEP * self.population:
            return np.arange(first, stop).reshape(-1, batch_size) % self.population
        drawn = []
        for number in range(first // period, -(-stop // period)):
            places = np.arange(max(0, first - number * period), min(period, stop - number * period))
            drawn.append(self._chunk(number, period)[places] if random else self._in_epoch(number, places))
        return np.concatenate(drawn).reshape(-1, batch_size)

    def _chunk(self, number: int, size: int) -> Indices:
        """Sample many steps' indices at once, since creating an RNG takes as long as a small model's step."""
        return np.random.default_rng([self.seed, number]).integers(self.population, size=size)

    def _in_epoch(self, epoch: int, places: Indices) -> Indices:
        if self.population <= MOST_SHUFFLED:
            return self._epoch(epoch)[places]
        # A stride that is coprime with the number of examples visits each once, with no stored permutation.
        stride, first = np.random.default_rng([self.seed, epoch]).integers(2**30, 2**31, size=2).tolist()
        while math.gcd(stride, self.population) > 1:
            stride += 1
        strided: Indices = (first + places.astype(np.uint64) * np.uint64(stride)) % np.uint64(self.population)
        return strided.astype(np.int64)

    def _epoch(self, epoch: int) -> Indices:
        if self._shuffled[0] != epoch:
            self._shuffled = (epoch, np.random.default_rng([self.seed, epoch]).permutation(self.population))
        return self._shuffled[1]
