"""Bengio et al.'s baseline: an interpolated trigram.

P(w | u, v) = a0 / V + a1 P(w) + a2 P(w | v) + a3 P(w | u, v)

The weights depend on how often the context (u, v) was seen, and are fitted on the validation split.
"""

import numpy as np
from numpy.typing import NDArray

from engine.data.baselines import Counts, Integers
from engine.data.tokenizers import Tokenizer, Tokens

Floats = NDArray[np.float64]
BINS = 32
FITTING_ROUNDS = 12
FITTING_TOKENS = 250_000


class Trigram:
    def __init__(self, train: Tokens, val: Tokens, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._counts = [(Counts(contexts), Counts(grams)) for contexts, grams in self._grams(train)]
        self.weights = np.full((BINS, 4), 0.25)
        parts, bins = self._parts(val[:FITTING_TOKENS])
        for _ in range(FITTING_ROUNDS):  # expectation-maximisation
            credit = parts * self.weights[bins]
            credit /= credit.sum(1, keepdims=True)
            totals = np.stack([np.bincount(bins, column, BINS) for column in credit.T], 1) + 0.01
            self.weights = totals / totals.sum(1, keepdims=True)

    def probabilities(self, stream: Tokens) -> Floats:
        """Of every token of the stream but the first."""
        parts, bins = self._parts(stream)
        mixed: Floats = (parts * self.weights[bins]).sum(1)
        return mixed

    def _grams(self, stream: Tokens) -> list[tuple[Integers, Integers]]:
        """For 1-, 2- and 3-grams: each target's context as one number, and the context with the target."""
        size, boundary = len(self._tokenizer), self._tokenizer.boundary
        padded = np.append(self._tokenizer.start, stream).astype(np.int64)
        u, v, w = padded[:-2], padded[1:-1], padded[2:]
        if boundary is not None:
            u = np.where(v == boundary, boundary, u)  # an item sees nothing of the one before it
        return [(context, context * size + w) for context in (np.zeros_like(v), v, u * size + v)]

    def _parts(self, stream: Tokens) -> tuple[Floats, Integers]:
        """Each target's four probabilities, and the bin of its context."""
        parts = [np.full(len(stream) - 1, 1 / len(self._tokenizer))]
        for (contexts, grams), (context_counts, gram_counts) in zip(
            self._grams(stream), self._counts, strict=True
        ):
            seen = context_counts.of(contexts)
            # After a context that was never seen, the shorter one answers, so the sum stays 1.
            parts.append(np.where(seen > 0, gram_counts.of(grams) / seen.clip(min=1), parts[-1]))
        return np.stack(parts, 1), np.ceil(np.log1p(seen)).astype(np.int64)
