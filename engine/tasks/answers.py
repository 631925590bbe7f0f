"""The task for prompt-answer pairs and conversations: predict the next token, but only within an answer."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from engine.config import Config
from engine.data.dataset import Dataset, PairDataset
from engine.data.tokens.answering import Pairs
from engine.data.tokens.base import Tokenizer, Tokens
from engine.job import Job
from engine.models.base import LanguageModel, SequenceModel
from engine.runtime.plan import Lengths, row_lengths
from engine.tasks.batch_sampler import Indices
from engine.tasks.batches import (
    IGNORED,
    Batch,
    Examples,
    Sequences,
    Windows,
    balance,
    count_within,
    packed_grid,
)
from engine.tasks.next_token import ContextAndTarget, NextToken, Sums, total

SHORTEST_PREFIX = 8  # A shared prefix of fewer tokens saves too little.
SHARING_ROW = 256  # A row holds about this many tokens after the prefix. Longer rows make attention slow.


class PairSequences(Sequences):
    """An example is a whole pair. The model reads the prompt, but has no loss on it."""

    def __init__(self, pairs: Pairs, tokenizer: Tokenizer, model: LanguageModel, device: str) -> None:
        super().__init__(pairs.stream, tokenizer, model.context, device)
        self._is_answer = pairs.is_answer
        self._starts, self._lengths = pairs.firsts, pairs.lasts - pairs.firsts
        self.size, self.length = len(self._starts), int(self._lengths.max())
        self.targets = int(pairs.is_answer.sum())

    def _targets_at(self, places: Indices) -> Tokens:
        return np.where(self._is_answer[places], self.stream[places], IGNORED)


class PairsWithSharedPrefix(PairSequences):
    """When conversations start with the same system message, a batch row holds that prefix only once:

    tokens      You  are  kind  Hi  ->  Hello  Bye  ->  Ciao
    positions   0    1    2     3   4   5      3    4   5
    """

    def batch(self, indices: Indices) -> Batch:
        starts, lengths = self._starts[indices], self._lengths[indices]
        places = starts[:, None] + np.arange(lengths.min())
        is_shared = (self.stream[places] == self.stream[places[0]]) & ~self._is_answer[places + 1]
        shared = int(is_shared.all(0).argmin())
        if shared < SHORTEST_PREFIX:
            return super().batch(indices)
        starts, lengths = starts + shared, lengths - shared
        rows = min(len(lengths), math.ceil(lengths.sum() / max(shared, SHARING_ROW)))
        offsets, width = balance(lengths, rows)
        source = np.repeat(starts, lengths) + count_within(lengths)
        following = self._targets_at(source + 1)
        rests = packed_grid(self.stream[source], following, lengths, offsets, (rows, width))
        rests[2] += shared  # `rests` is (inputs, targets, positions). Positions continue from the prefix.
        opening = np.stack([self.stream[places[0, :shared]], np.full(shared, IGNORED), np.arange(shared)])
        inputs, targets, positions = self._tensor(np.dstack([opening[:, None].repeat(rows, 1), rests]))
        return Batch(inputs, targets, positions, int((following >= 0).sum()))


class PairWindows(Examples):
    """For a model with a fixed window, a pair becomes one window for each token of its answer."""

    def __init__(self, pairs: Pairs, tokenizer: Tokenizer, model: LanguageModel, device: str) -> None:
        super().__init__(pairs.stream, tokenizer, model.context, device)
        self._pairs, self._windows = pairs, Windows(pairs.stream, tokenizer, model.context, device)
        self.size, self.length = len(pairs.firsts), int((pairs.lasts - pairs.firsts).max())
        self.targets = int(pairs.is_answer.sum())

    def batch(self, indices: Indices) -> Batch:
        firsts, lasts = self._pairs.firsts[indices], self._pairs.lasts[indices]
        places = np.repeat(firsts, lasts - firsts) + count_within(lasts - firsts)
        return self._windows.batch(places[self._pairs.is_answer[places + 1]])


def pair_examples(
    pairs: Pairs, tokenizer: Tokenizer, model: LanguageModel, device: str, *, may_pack: bool = True
) -> Examples:
    if not model.sequential:
        return PairWindows(pairs, tokenizer, model, device)
    if not (may_pack and isinstance(model, SequenceModel)):
        return PairSequences(pairs, tokenizer, model, device)
    kind = PairsWithSharedPrefix if model.supports_shared_prefix else PairSequences
    sequences = kind(pairs, tokenizer, model, device)
    sequences.packs = True
    return sequences


class Answers(NextToken):
    dataset: PairDataset
    trained_on = "the answers of {source}"
    has_few_shapes = False  # Answers differ in length.

    @classmethod
    def lengths(cls, config: Config, dataset: Dataset) -> Lengths:
        assert isinstance(dataset, PairDataset)
        return row_lengths(dataset.lengths())

    def cut(self, split: str, targets: int | None = None) -> Examples:
        self.dataset.require(split)
        pairs = self.dataset.pairs[split]
        pairs = pairs.first(targets) if targets else pairs
        return pair_examples(pairs, self.tokenizer, self.model, self.runtime.device)

    def predictions(self, batch: Batch) -> tuple[Tensor, Tensor]:
        is_answer = batch.targets.flatten() != IGNORED
        if isinstance(self.model, SequenceModel):  # Logits take much memory, so skip those of the prompts.
            logits = self.model.logits(
                self.model.states(batch.inputs, batch.positions).flatten(0, 1)[is_answer]
            )
        else:
            logits = super().predictions(batch)[0][is_answer]
        return logits.float(), batch.targets.flatten()[is_answer]

    def sums(self, split: str, indices: Indices) -> Sums:
        """Also count exact matches: greedy decoding is right if every true token has the highest logit."""
        logits, targets = self.predictions(self.examples(split).batch(indices))
        unknown = IGNORED if self.tokenizer.unknown is None else self.tokenizer.unknown
        is_wrong = (logits.argmax(-1) != targets) | (targets == unknown)
        is_end = torch.as_tensor(targets == self.tokenizer.boundary).long()
        wrong_answers = torch.unique((is_end.cumsum(0) - is_end)[is_wrong])  # The cumsum numbers the answers.
        nats = total(F.cross_entropy(logits, targets, reduction="none"))
        return {
            "targets": len(targets),
            "nats": nats,
            "answers": int(is_end.sum()),
            "wrong": len(wrong_answers),
        }

    def metrics(self, split: str, totals: Sums) -> dict[str, float]:
        return super().metrics(split, totals) | {"accuracy": 1 - totals["wrong"] / totals["answers"]}

    def score(self, split: str, limit: int | None = None) -> Job[dict[str, float]]:
        metrics = yield from super().score(split, limit)
        if limit is not None and self.tokenizer.categories:  # A category as a prompt has many right answers.
            del metrics["accuracy"]
        return metrics

    def first_examples(self, targets: int) -> list[ContextAndTarget]:
        pairs = self.dataset.pairs["train"].first(targets)
        stream = pairs.stream.tolist()
        return [
            (tuple(stream[first:place]), stream[place])
            for first, last in zip(pairs.firsts.tolist(), pairs.lasts.tolist(), strict=True)
            for place in range(first + 1, last + 1)
            if pairs.is_answer[place]
        ]

    def example_text(self) -> str:
        return self.dataset.example
