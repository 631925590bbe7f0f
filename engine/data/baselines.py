"""The loss of a count bigram, for streams too long and vocabularies too large to count in one table."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from engine.data.tokenizers import CHUNK, Tokens

Integers = NDArray[np.int64]


def bigram_loss(train: Tokens, val: Tokens, vocab_size: int) -> float:
    """The loss on `val` of an add-one bigram that has counted all of `train`.

    Only the pairs that `val` asks about are remembered, so memory does not grow with `train`.
    """
    asked, times_asked = _distinct_pairs(val, vocab_size)
    pair_counts = np.ones(len(asked), np.int64)
    row_totals = np.full(vocab_size, vocab_size, np.int64)
    for pairs, counts in _pairs_by_chunk(train, vocab_size):
        np.add.at(row_totals, pairs // vocab_size, counts)
        at = np.searchsorted(asked, pairs).clip(max=len(asked) - 1)
        is_asked = asked[at] == pairs
        pair_counts[at[is_asked]] += counts[is_asked]
    losses = np.log(row_totals[asked // vocab_size] / pair_counts)
    return float(np.average(losses, weights=times_asked))


def _distinct_pairs(stream: Tokens, vocab_size: int) -> tuple[Integers, Integers]:
    """The distinct pairs of a whole stream in order, and how often each occurs."""
    pairs, counts = np.empty(0, np.int64), np.empty(0, np.int64)
    for more_pairs, more_counts in _pairs_by_chunk(stream, vocab_size):
        pairs, counts = np.append(pairs, more_pairs), np.append(counts, more_counts)
        order = pairs.argsort(kind="stable")  # which only has to merge the two sorted parts
        pairs, counts = pairs[order], counts[order]
        firsts = np.flatnonzero(np.diff(pairs, prepend=-1))
        pairs, counts = pairs[firsts], np.add.reduceat(counts, firsts)
    return pairs, counts


def _pairs_by_chunk(stream: Tokens, vocab_size: int) -> Iterator[tuple[Integers, Integers]]:
    """Each chunk's distinct pairs in order, and their counts. A pair is `first * vocab_size + second`."""
    possible_pairs = vocab_size**2
    narrowest = np.min_scalar_type(possible_pairs)  # narrow numbers are quicker to multiply and to sort
    for start in range(0, len(stream) - 1, CHUNK):
        tokens = stream[start : start + CHUNK + 1].astype(narrowest)
        pairs = tokens[:-1] * vocab_size + tokens[1:]
        if possible_pairs <= CHUNK:  # a table this small fills faster than the chunk sorts
            table = np.bincount(pairs)
            distinct, counts = np.flatnonzero(table), table[table > 0]
        else:
            distinct, counts = np.unique(pairs, return_counts=True)
        yield distinct.astype(np.int64), counts
