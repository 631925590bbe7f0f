"""How long the examples are, which decides how much time and memory a batch takes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from engine.config import ModelSettings
from engine.data.dataset import Dataset, PairDataset
from engine.models.build import is_sequential
from engine.training.batches import segment_starts

SAFE_DEVIATIONS = 4


@dataclass(frozen=True)
class Lengths:
    """In tokens. All but `longest` describe the train split; the others are only scored."""

    examples: int
    mean: float
    deviation: float
    longest: int

    def most_tokens(self, examples: int) -> int:
        """In an unlucky batch, with its padding: it holds the longest example, and every row is that wide."""
        others = examples - 1
        tokens = others * self.mean + SAFE_DEVIATIONS * math.sqrt(others) * self.deviation
        return self.longest * (1 + min(others, math.ceil(tokens / self.longest)))


def stream_lengths(model: ModelSettings, dataset: Dataset) -> Lengths:
    if isinstance(dataset, PairDataset):
        return row_lengths(dataset.lengths())
    if not is_sequential(model, len(dataset.tokenizer)):
        return Lengths(dataset.targets("train"), 1, 0, 1)
    segments = {
        split: np.diff(segment_starts(stream, dataset.tokenizer, model.block_size), append=len(stream) - 1)
        for split, stream in dataset.streams.items()
        if dataset.targets(split)
    }
    return row_lengths(segments)


def row_lengths(splits: Mapping[str, ArrayLike]) -> Lengths:
    train = np.asarray(splits["train"])
    longest = max(np.max(lengths, initial=0) for lengths in splits.values())
    return Lengths(len(train), float(train.mean()), float(train.std()), int(longest))
