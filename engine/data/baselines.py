"""The loss of a count-based bigram model, which is the baseline that any network should beat."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.data.tokens.base import CHUNK, Tokens

Integers = NDArray[np.int64]
DISCOUNTS = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
MOST_PAIRS = 5_000_000  # Counting stops at this many distinct pairs, which bounds its time and memory.


class SparseCounts:
    """How often each integer key occurs. Only the keys that occur are stored, in sorted order."""

    def __init__(self, keys: Integers) -> None:
        if keys.max(initial=0) < len(keys):  # Filling a table this small is faster than sorting the keys.
            table = np.bincount(keys)
            self.keys, self.counts = np.flatnonzero(table), table[table > 0]
        else:
            distinct, self.counts = np.unique(keys, return_counts=True)
            self.keys = distinct.astype(np.int64)

    def add(self, other: "SparseCounts") -> "SparseCounts":
        keys, counts = np.append(self.keys, other.keys), np.append(self.counts, other.counts)
        order = keys.argsort(kind="stable")  # A stable sort only has to merge the two sorted parts.
        firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        self.keys, self.counts = keys[order[firsts]], np.add.reduceat(counts[order], firsts)
        return self

    def lookup(self, keys: Integers) -> Integers:
        at = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[at] == keys, self.counts[at], 0)


def bigram_loss(train: Tokens, val: Tokens, vocab_size: int) -> float:
    """Return the loss on `val` of a bigram model counted on `train`, using the smoothing that scores best.

    Add-one smoothing does well on a few dozen characters. With thousands of tokens it swamps the real counts,
    and Kneser-Ney does far better. engine/models/ngram.py explains that formula.
    """
    trained, held_out = _count_pairs(train, vocab_size), _count_pairs(val, vocab_size)
    previous, following = np.divmod(held_out.keys, vocab_size)
    counts = trained.lookup(held_out.keys)
    totals = np.bincount(trained.keys // vocab_size, trained.counts, vocab_size)[previous]
    followers = np.bincount(trained.keys // vocab_size, minlength=vocab_size)[previous]
    predecessors = np.bincount(trained.keys % vocab_size, minlength=vocab_size)

    def kneser_ney(discount: float) -> NDArray[Any]:
        freed = discount * np.count_nonzero(predecessors)
        unigram = ((predecessors[following] - discount).clip(min=0) + freed / vocab_size) / len(trained.keys)
        bigram = ((counts - discount).clip(min=0) + discount * followers * unigram) / totals.clip(min=1)
        return np.asarray(np.where(totals > 0, bigram, unigram))

    add_one = (counts + 1) / (totals + vocab_size)
    candidates = [add_one, *map(kneser_ney, DISCOUNTS)]
    return min(float(np.average(-np.log(each), weights=held_out.counts)) for each in candidates)


def _count_pairs(stream: Tokens, vocab_size: int) -> SparseCounts:
    """Count the pairs of adjacent tokens. A pair's key is `first * vocab_size + second`."""
    narrowest = np.min_scalar_type(-(vocab_size**2) - 1)  # Narrow integers multiply and sort faster.
    counts = SparseCounts(np.zeros(0, np.int64))
    for start in range(0, len(stream) - 1, CHUNK):
        tokens = stream[start : start + CHUNK + 1].astype(narrowest)
        counts.add(SparseCounts(tokens[:-1] * vocab_size + tokens[1:]))
        if len(counts.keys) > MOST_PAIRS:
            break
    return counts
