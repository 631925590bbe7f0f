"""Bengio et al.'s baseline, which word models are scored beside: an interpolated trigram.

P(w | u, v) = a0 / V + a1 P(w) + a2 P(w | v) + a3 P(w | u, v)

The weights depend on how often the context (u, v) was seen, and are fitted on the validation split.
"""

import torch
from torch import Tensor

from engine.models.counts import Counts

BINS = 32
FITTING_ROUNDS = 12


class Trigram:
    """Its input is rows of (u, v, w). The tables are those of ngram.py, but all hold plain counts."""

    def __init__(self, vocab_size: int) -> None:
        self._vocab_size = vocab_size
        self._tables = [Counts(vocab_size) for _ in range(3)]
        self.weights = torch.full((BINS, 4), 0.25, dtype=torch.float64)

    def count(self, trigrams: Tensor) -> None:
        for n, table in enumerate(self._tables, 1):
            table.add(trigrams[:, -n:])

    def fit_weights(self, held_out: Tensor) -> None:
        parts, bins = self._parts(held_out)
        for _ in range(FITTING_ROUNDS):  # expectation-maximisation
            credit = parts * self.weights[bins]
            credit /= credit.sum(1, keepdim=True)
            totals = torch.full_like(self.weights, 0.01).index_add_(0, bins, credit)
            self.weights = totals / totals.sum(1, keepdim=True)

    def probabilities(self, trigrams: Tensor) -> Tensor:
        """Of each w."""
        parts, bins = self._parts(trigrams)
        return (parts * self.weights[bins]).sum(1)

    def _parts(self, trigrams: Tensor) -> tuple[Tensor, Tensor]:
        """Each w's four probabilities, and the bin of its context."""
        parts = [torch.full((len(trigrams),), 1 / self._vocab_size, dtype=torch.float64)]
        for n, table in enumerate(self._tables, 1):
            seen = table.totals(trigrams[:, -n:-1]).double()
            # After a context that was never seen, the shorter one answers, so the sum stays 1.
            parts.append(torch.where(seen > 0, table.of(trigrams[:, -n:]) / seen, parts[-1]))
        return torch.stack(parts, 1), seen.log1p().ceil().long()
