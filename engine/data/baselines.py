"""The loss of a count bigram, for streams too long and vocabularies too large to count in one table."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from engine.data.tokens.base import CHUNK, Tokens

Integers = NDArray[np.int64]


class Counts:
    """How often each number occurs. Only those that do are kept, in order."""

    def __init__(self, keys: Integers) -> None:
        if keys.max(initial=0) < len(keys):  # a table this small fills faster than the keys sort
            table = np.bincount(keys)
            self.keys, self.counts = np.flatnonzero(table), table[table > 0]
        else:
            distinct, self.counts = np.unique(keys, return_counts=True)
            self.keys = distinct.astype(np.int64)

    def add(self, other: "Counts") -> "Counts":
        keys, counts = np.append(self.keys, other.keys), np.append(self.counts, other.counts)
        order = keys.argsort(kind="stable")  # which only has to merge the two sorted parts
        firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        self.keys, self.counts = keys[order[firsts]], np.add.reduceat(counts[order], firsts)
        return self

    def find(self, keys: Integers) -> tuple[Integers, NDArray[np.bool_]]:
        """Where each one is, and whether it is there at all."""
        at = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return at, self.keys[at] == keys


def bigram_loss(train: Tokens, val: Tokens, vocab_size: int) -> float:
    """The loss on `val` of an add-one bigram that has counted all of `train`.

    Only the pairs that `val` asks about are remembered, so memory does not grow with `train`.
    """
    asked = reduce(Counts.add, _pairs_by_chunk(val, vocab_size))
    pair_counts = np.ones(len(asked.keys), np.int64)
    row_totals = np.full(vocab_size, vocab_size, np.int64)
    for pairs in _pairs_by_chunk(train, vocab_size):
        np.add.at(row_totals, pairs.keys // vocab_size, pairs.counts)
        at, is_asked = asked.find(pairs.keys)
        pair_counts[at[is_asked]] += pairs.counts[is_asked]
    losses = np.log(row_totals[asked.keys // vocab_size] / pair_counts)
    return float(np.average(losses, weights=asked.counts))


def _pairs_by_chunk(stream: Tokens, vocab_size: int) -> Iterator[Counts]:
    """A pair is `first * vocab_size + second`."""
    narrowest = np.min_scalar_type(-(vocab_size**2) - 1)  # narrow numbers are quicker to multiply and to sort
    for start in range(0, len(stream) - 1, CHUNK):
        tokens = stream[start : start + CHUNK + 1].astype(narrowest)
        yield Counts(tokens[:-1] * vocab_size + tokens[1:])
