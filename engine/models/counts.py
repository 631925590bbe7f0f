"""A table of counts that stores only what was seen. A whole one would have V ** n cells.

ngram.py and trigram.py are both built on it.

P(w | u, v) = a0 / V + a1 P(w) + a2 P(w | v) + a3 P(w | u, v)

The weights depend on how often the context (u, v) was seen, and are fitted on the validation split.
"""

from typing import Any

import torch
from torch import Tensor, nn

BINS = 32
FITTING_ROUNDS = 12


class Counts(nn.Module):
    """How often each token followed each context, for contexts of one length.

    An n-gram's key is its tokens, read as the digits of a number. The keys are kept in order, so all that
    followed one context stand together. Long ones wrap round at 2 ** 64, which makes them a hash.
    """

    keys: Tensor
    _sums: Tensor | None = None  # of the counts before each place

    def __init__(self, vocab_size: int) -> None:
        super().__init__()
        self.vocab_size = vocab_size
        self.base = vocab_size | 1  # odd, or wrapping round would lose the oldest tokens altogether
        self.register_buffer("keys", torch.zeros(0, dtype=torch.int64))
        self.counts = nn.Parameter(torch.zeros(0, dtype=torch.int64), requires_grad=False)
        self.register_load_state_dict_pre_hook(_take_stored_size)  # type: ignore[no-untyped-call]

    def add(self, ngrams: Tensor) -> Tensor:
        """Counts the rows of (N, n). Returns those that it had never seen, each once."""
        known, self._sums = len(self.keys), None
        self.keys, places = _unique(torch.cat([self.keys, self.key_of(ngrams)]))
        before = torch.zeros_like(self.keys).index_copy_(0, places[:known], self.counts)
        self.counts.data = before + places[known:].bincount(minlength=len(self.keys))
        example = torch.zeros_like(self.keys)  # for each key, one of the rows that have it
        example[places[known:]] = torch.arange(len(ngrams), device=ngrams.device)
        return ngrams[example[before == 0]]

    def of(self, ngrams: Tensor) -> Tensor:
        """(N, n) -> (N,): how often each was seen."""
        keys = self.key_of(ngrams)
        return self._between(keys, keys + 1)

    def totals(self, contexts: Tensor) -> Tensor:
        """(N, n - 1) -> (N,): how often each was followed by anything."""
        first = self.key_of(contexts) * self.base
        return self._between(first, first + self.base)

    def kinds(self, contexts: Tensor) -> Tensor:
        """(N, n - 1) -> (N,): how many different tokens followed each."""
        first = self.key_of(contexts) * self.base
        return torch.searchsorted(self.keys, first + self.base) - torch.searchsorted(self.keys, first)

    def after(self, contexts: Tensor) -> Tensor:
        """(N, n - 1) -> (N, V): how often each token followed. A context that repeats is looked up once."""
        first, repeats = _unique(self.key_of(contexts) * self.base)
        starts, ends = torch.searchsorted(self.keys, first), torch.searchsorted(self.keys, first + self.base)
        sizes = ends - starts  # each context's stretch of the table
        rows = torch.repeat_interleave(sizes)  # sizes of [2, 3] give [0, 0, 1, 1, 1]
        before = sizes.cumsum(0) - sizes
        within = torch.arange(len(rows), device=rows.device) - before[rows]  # [0, 1, 0, 1, 2]
        places = starts[rows] + within
        counts = torch.zeros(len(first), self.vocab_size, device=rows.device)
        counts[rows, self.keys[places] - first[rows]] = self.counts[places].float()
        return counts.index_select(0, repeats)

    def _between(self, low: Tensor, high: Tensor) -> Tensor:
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
    """The different keys in order, and the place of each of `keys` among them.

    On Apple's GPUs, torch.unique cuts keys to 32 bits without a word. So only CUDA is trusted with this.
    """
    trusted = keys if keys.device.type == "cuda" else keys.cpu()
    different, places = torch.unique(trusted, return_inverse=True)
    return different.to(keys.device), places.to(keys.device)


def _take_stored_size(table: Counts, stored: dict[str, Tensor], prefix: str, *_: Any) -> None:
    size = stored.get(f"{prefix}keys", table.keys).shape
    table.keys, table.counts.data = table.keys.new_empty(size), table.counts.new_empty(size)
    table._sums = None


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
