"""Sparse tables of n-gram counts, which ngram.py uses, and the trigram baseline that is built on them.

A table stores only the n-grams that were seen. A dense one would have V ** n cells.
"""

from typing import Any

import torch
from torch import Tensor, nn

BINS = 32  # `Trigram` groups contexts into this many bins, by the log of how often they were seen.
FITTING_ROUNDS = 12


class Counts(nn.Module):
    """How often each token followed each context, for contexts of one length.

    An n-gram's key is its tokens, read as the digits of a number. The keys are sorted, so n-grams with the
    same context are adjacent. The key of a long n-gram overflows at 2 ** 64, and so acts as a hash.
    """

    keys: Tensor
    _sums: Tensor | None = None  # This caches the cumulative sums of the counts.

    def __init__(self, vocab_size: int) -> None:
        super().__init__()
        self.vocab_size = vocab_size
        self.base = vocab_size | 1  # With an even base, overflow would drop the oldest tokens entirely.
        self.register_buffer("keys", torch.zeros(0, dtype=torch.int64))
        self.counts = nn.Parameter(torch.zeros(0, dtype=torch.int64), requires_grad=False)
        self.register_load_state_dict_pre_hook(_resize_before_loading)  # type: ignore[no-untyped-call]

    def add(self, ngrams: Tensor) -> Tensor:
        """Count the n-grams in (N, n). Return those that the table had never seen, each of them once."""
        self._sums = None
        known = len(self.keys)
        self.keys, indices = _unique(torch.cat([self.keys, self.key_of(ngrams)]))
        before = torch.zeros_like(self.keys).index_copy_(0, indices[:known], self.counts)
        self.counts.data = before + indices[known:].bincount(minlength=len(self.keys))
        example = torch.zeros_like(self.keys)  # For each key, this is the index of an n-gram that has it.
        example[indices[known:]] = torch.arange(len(ngrams), device=ngrams.device)
        return ngrams[example[before == 0]]

    def of(self, ngrams: Tensor) -> Tensor:
        """Return how often each n-gram was seen: (N, n) -> (N,)."""
        keys = self.key_of(ngrams)
        return self._total_between(keys, keys + 1)

    def totals(self, contexts: Tensor) -> Tensor:
        """Return how often each context was followed by any token: (N, n - 1) -> (N,)."""
        first = self.key_of(contexts) * self.base
        return self._total_between(first, first + self.base)

    def distinct(self, contexts: Tensor) -> Tensor:
        """Return how many distinct tokens followed each context: (N, n - 1) -> (N,)."""
        first = self.key_of(contexts) * self.base
        return torch.searchsorted(self.keys, first + self.base) - torch.searchsorted(self.keys, first)

    def after(self, contexts: Tensor) -> Tensor:
        """Return how often each token of the vocabulary followed each context: (N, n - 1) -> (N, V)."""
        first, repeats = _unique(self.key_of(contexts) * self.base)  # Look up a repeated context only once.
        starts, ends = torch.searchsorted(self.keys, first), torch.searchsorted(self.keys, first + self.base)
        sizes = ends - starts  # Each context has this many entries in the table.
        rows = torch.repeat_interleave(sizes)  # Sizes of [2, 3] give [0, 0, 1, 1, 1].
        before = sizes.cumsum(0) - sizes
        within = torch.arange(len(rows), device=rows.device) - before[rows]  # [0, 1, 0, 1, 2]
        indices = starts[rows] + within
        counts = torch.zeros(len(first), self.vocab_size, device=rows.device)
        counts[rows, self.keys[indices] - first[rows]] = self.counts[indices].float()
        return counts.index_select(0, repeats)

    def _total_between(self, low: Tensor, high: Tensor) -> Tensor:
        if self._sums is None or self._sums.device != self.counts.device:
            self._sums = nn.functional.pad(self.counts.cumsum(0), (1, 0))
        starts, ends = torch.searchsorted(self.keys, low), torch.searchsorted(self.keys, high)
        return self._sums[ends] - self._sums[starts]

    def key_of(self, ngrams: Tensor) -> Tensor:
        keys = ngrams.new_zeros(len(ngrams))
        for tokens in ngrams.T:
            keys = keys * self.base + tokens
        return keys


def _unique(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct keys in sorted order, and the index of each of `keys` among them.

    On Apple's GPUs, torch.unique silently truncates keys to 32 bits, so it runs only on CUDA or the CPU.
    """
    trusted = keys if keys.device.type == "cuda" else keys.cpu()
    distinct, indices = torch.unique(trusted, return_inverse=True)
    return distinct.to(keys.device), indices.to(keys.device)


def _resize_before_loading(table: Counts, stored: dict[str, Tensor], prefix: str, *_: Any) -> None:
    size = stored.get(f"{prefix}keys", table.keys).shape
    table.keys, table.counts.data = table.keys.new_empty(size), table.counts.new_empty(size)
    table._sums = None


class Trigram:
    """An interpolated trigram model. Its methods take rows of three tokens, (u, v, w).

    P(w | u, v) = a0 / V + a1 P(w) + a2 P(w | v) + a3 P(w | u, v)

    The weights a0 to a3 depend on how often the context (u, v) was seen, and are fitted on validation data.
    """

    def __init__(self, vocab_size: int) -> None:
        self._vocab_size = vocab_size
        self._tables = [Counts(vocab_size) for _ in range(3)]
        self.weights = torch.full((BINS, 4), 0.25, dtype=torch.float64)

    def count(self, trigrams: Tensor) -> None:
        for n, table in enumerate(self._tables, 1):
            table.add(trigrams[:, -n:])

    def fit_weights(self, held_out: Tensor) -> None:
        parts, bins = self._components(held_out)
        for _ in range(FITTING_ROUNDS):  # Each round is one step of expectation-maximisation (EM).
            responsibility = parts * self.weights[bins]
            responsibility /= responsibility.sum(1, keepdim=True)
            totals = torch.full_like(self.weights, 0.01).index_add_(0, bins, responsibility)
            self.weights = totals / totals.sum(1, keepdim=True)

    def probabilities(self, trigrams: Tensor) -> Tensor:
        parts, bins = self._components(trigrams)
        return (parts * self.weights[bins]).sum(1)

    def _components(self, trigrams: Tensor) -> tuple[Tensor, Tensor]:
        """Return each row's four component probabilities, and the frequency bin of its context."""
        parts = [torch.full((len(trigrams),), 1 / self._vocab_size, dtype=torch.float64)]
        for n, table in enumerate(self._tables, 1):
            seen = table.totals(trigrams[:, -n:-1]).double()
            # An unseen context backs off to the shorter one, so that the probabilities still add up to 1.
            parts.append(torch.where(seen > 0, table.of(trigrams[:, -n:]) / seen, parts[-1]))
        return torch.stack(parts, 1), seen.log1p().ceil().long()
