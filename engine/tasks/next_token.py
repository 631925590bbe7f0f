"""The task of a language model: predict the next token."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from engine.config import Config
from engine.data.corpus import Corpus
from engine.data.dataset import Dataset, fitted_to, tokenize
from engine.data.loading import Data
from engine.data.tokens.base import Tokenizer
from engine.errors import UserError
from engine.events import OverfitExample, Working
from engine.factory import floats_per_token, is_sequential
from engine.job import Job
from engine.models.base import LanguageModel, SequenceModel, evaluating
from engine.runtime.plan import Lengths, Plan, row_lengths
from engine.tasks.base import Prepared, Task
from engine.tasks.batch_sampler import BatchSampler, Indices
from engine.tasks.batches import Batch, Examples, PackedSequences, Sequences, Windows, segment_starts

SCORING_FLOATS = 16_000_000  # A scoring batch has about this many activations, so it is efficient but brief.
EXAMPLE_TOKENS = 16
ContextAndTarget = tuple[tuple[int, ...], int]
# A batch's totals: `targets` is a count, and `nats` is the summed loss. A task that mixes a network with an
# n-gram model adds further losses, under names such as `counts_nats`.
Sums = dict[str, float]
# With train.short_steps, early steps cut each row into this many shorter ones, which makes attention cheaper.
PARTS = 4
MAX_SHORT_FRACTION = 0.8  # The last fifth of a run always trains on the full context, as scoring uses it.


class NextToken(Task):
    dataset: Dataset
    has_few_shapes = True  # Batches come in only a few shapes, which CUDA graphs and the NumPy step need.

    def __init__(self, plan: Plan, model: LanguageModel, dataset: Dataset) -> None:
        super().__init__(plan, model, dataset)
        self._examples: dict[str, Examples] = {}
        self._batch_sampler = BatchSampler(
            self.examples("train").size, self.config.seed, self.config.train.order
        )

    @classmethod
    def check(cls, config: Config, data: Data) -> None:
        if config.get("finetune.freeze") == "all":
            raise UserError(
                'finetune.freeze = "all" leaves only a new head to train, which needs labelled data.'
            )

    @classmethod
    def prepare(cls, config: Config, data: Data, tokenizer: Tokenizer) -> Job[Prepared]:
        assert isinstance(data, Corpus)
        yield from ()
        dataset = fitted_to(config, tokenize(data, tokenizer))
        return Prepared(dataset, dataset.tokenizer, cls.lengths(config, dataset), dataset.notes)

    @classmethod
    def lengths(cls, config: Config, dataset: Dataset) -> Lengths:
        if not is_sequential(config.model, len(dataset.tokenizer)):
            return Lengths(dataset.targets("train"), mean=1, deviation=0, longest=1)
        segments = {}
        for split, stream in dataset.streams.items():
            if dataset.targets(split):
                starts = segment_starts(stream, dataset.tokenizer, config.model.block_size)
                segments[split] = np.diff(starts, append=len(stream) - 1)
        return row_lengths(segments)

    def examples(self, split: str) -> Examples:
        if split not in self._examples:
            self._examples[split] = self.cut(split)
        return self._examples[split]

    def cut(self, split: str, targets: int | None = None) -> Examples:
        """Cut a split into examples: all of it, or only its first `targets` targets."""
        stream = self.dataset.require(split)[: targets and targets + 1]
        # A sequential model predicts after every token, and any other model once per window. Of the
        # sequential models, only a SequenceModel can read several sequences packed into one row.
        sequences = PackedSequences if isinstance(self.model, SequenceModel) else Sequences
        kind = sequences if self.model.sequential else Windows
        return kind(stream, self.tokenizer, self.model.context, self.runtime.device)

    def forward(self, batch: Batch) -> Tensor:
        logits, targets = self.predictions(batch)
        loss = F.cross_entropy(logits, targets)
        if self.training and (other := self._other_loss(logits, targets)) is not None:
            # This has the gradient of `other` but the value of the cross-entropy, so logs stay comparable.
            loss = loss.detach() + (other - other.detach())
        return loss.unsqueeze(0)

    def predictions(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Run the model, and return its logits and their targets, of shapes (N, V) and (N,)."""
        logits = self.model(batch.inputs, *batch.packing)  # (B, V), or (B, T, V)
        return logits.flatten(0, -2).float(), batch.targets.flatten()

    def _other_loss(self, logits: Tensor, targets: Tensor) -> Tensor | None:
        if smoothing := self.config.train.label_smoothing:
            return F.cross_entropy(logits, targets, label_smoothing=smoothing)
        return self.model.loss(logits, targets)

    def get_batch(self, step: int, batch_size: int, part: slice) -> Batch:
        batch = self._examples["train"].get_batch(self._batch_sampler, step, batch_size, part)
        return cut_short(batch) if step < short_steps(self.config) else batch

    def fit_counts(self) -> None:
        windows = self.examples("train")
        assert isinstance(windows, Windows)
        windows.count_into(self.model, self.runtime, "model.order")

    def score(self, split: str, limit: int | None = None) -> Job[dict[str, float]]:
        totals: Sums = defaultdict(float)
        for indices in self.spread_over(split, limit):
            yield Working(f"scoring {split}", int(indices[0]) / self.examples(split).size)
            with self.scoring():
                for name, value in self.sums(split, indices).items():
                    totals[name] += value
        return self.metrics(split, totals)

    def spread_over(self, split: str, limit: int | None) -> Iterator[Indices]:
        """Yield batches of example numbers with about `limit` targets in all, evenly spread over a split."""
        examples = self.examples(split)
        wanted = examples.size
        if limit is not None and limit < examples.targets:
            wanted = math.ceil(limit * examples.size / examples.targets)
        each = examples_at_once(self.model, len(self.tokenizer), examples.length)
        for first in range(0, wanted, each):
            yield np.arange(first, min(first + each, wanted)) * examples.size // wanted

    @contextmanager
    def scoring(self) -> Iterator[None]:
        self.runtime.activate()
        with evaluating(self), self.runtime.autocast():
            yield

    def sums(self, split: str, indices: Indices) -> Sums:
        batch = self.examples(split).batch(indices)
        return {
            "targets": batch.count,
            "nats": total(self.model.nats(batch.inputs, batch.targets, *batch.packing)),
        }

    def metrics(self, split: str, totals: Sums) -> dict[str, float]:
        losses = {name: value / totals["targets"] for name, value in totals.items() if name.endswith("nats")}
        metrics = {name.replace("nats", "perplexity"): math.exp(min(x, 700)) for name, x in losses.items()}
        loss = losses["nats"]
        tokens_per_character = self.tokens(split) / max(1, self.dataset.characters[split])
        return {"loss": loss, **metrics, "bits_per_char": loss * tokens_per_character / math.log(2)}

    def tokens(self, split: str) -> int:
        return self.dataset.targets(split)

    def example_tokens(self, count: int) -> Tensor:
        return torch.from_numpy(self.dataset.streams["val"][:count].astype(np.int64)).to(self.runtime.device)

    def example_text(self) -> str:
        tokens, boundary = self.dataset.streams["val"][: EXAMPLE_TOKENS + 1].tolist(), self.tokenizer.boundary
        return self.tokenizer.decode(
            tokens[: tokens.index(boundary, 1)] if boundary in tokens[1:] else tokens
        )

    def baselines(self) -> dict[str, float]:
        return self.dataset.baselines()

    def guessing_loss(self) -> float:
        return math.log(len(self.tokenizer))

    def comparison_key(self) -> str:
        return self.dataset.comparison_key()

    def overfit_rows(self, examples: int) -> int:
        """Estimate the rows of `overfit_batch`. In the overfit check, `examples` counts target tokens."""
        return math.ceil(examples / self.plan.lengths.mean)

    def overfit_batch(self, examples: int) -> Batch:
        first = self.cut("train", examples)
        return first.batch(np.arange(first.size))

    def first_examples(self, targets: int) -> list[ContextAndTarget]:
        """Return each context and target that is in `overfit_batch`."""
        questions: list[ContextAndTarget] = []
        seen: list[int] = []
        for token, target in pairwise(self.cut("train", targets).stream.tolist()):
            if token == self.tokenizer.boundary or (
                self.model.sequential and len(seen) == self.model.context
            ):
                seen = []
            seen = [*seen, token][-self.model.context :]
            padding = 0 if self.model.sequential else self.model.context - len(seen)
            questions.append(((self.tokenizer.start,) * padding + tuple(seen), target))
        return questions

    def overfit_answers(self, examples: int) -> list[OverfitExample]:
        questions = self.first_examples(examples)
        asked, pairs = Counter(context for context, _ in questions), Counter(questions)
        label = self.tokenizer.label
        answers = []
        for context, target in questions:
            with evaluating(self):
                tokens = torch.tensor([context], device=self.runtime.device)
                probabilities = self.model.next_logits(tokens, self.tokenizer.start)[0].softmax(-1)
            answers.append(
                OverfitExample(
                    "".join(map(label, context)),
                    label(target),
                    label(int(probabilities.argmax())),
                    float(probabilities[target]),
                    pairs[context, target] / asked[context],
                )
            )
        return answers


def examples_at_once(model: LanguageModel, vocab_size: int, length: int) -> int:
    """Return how many examples of this length to score in one batch."""
    floats_per_example = floats_per_token(model.settings, vocab_size, length) * length
    return max(1, min(4096, SCORING_FLOATS // floats_per_example))


def total(nats: Tensor) -> float:
    return float(nats.cpu().double().sum())


def short_steps(config: Config) -> float:
    """Return how many steps use the short context, allowing for any change to train.steps during the run."""

    def limit(steps: int) -> float:
        return min(config.train.short_steps, MAX_SHORT_FRACTION * steps)

    if not config.train.short_steps or not config.uses("train.short_steps"):
        return 0
    end = limit(config.train.steps)
    for change in sorted(config.changes, key=lambda change: change.step):
        if "train.steps" in change.set and change.step < end:
            end = max(change.step, limit(change.set["train.steps"]))
    return end


def cut_short(batch: Batch) -> Batch:
    """Reshape (B, T) to (4 B, T / 4). A batch whose T does not divide by 4 stays as it is."""
    if (length := batch.targets.shape[1]) % PARTS:
        return batch
    inputs, targets = (each.reshape(-1, length // PARTS) for each in (batch.inputs, batch.targets))
    return replace(batch, inputs=inputs, targets=targets)
