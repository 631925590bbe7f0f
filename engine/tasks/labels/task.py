"""The task for labelled rows. As in the GPT-1 paper, it minimises task loss + lambda * next-token loss."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from engine.config import Config
from engine.data.labelled import LabelledCorpus, Row
from engine.data.loading import Data
from engine.data.tokens.base import Tokenizer
from engine.data.tokens.marked import MarkedTokenizer
from engine.errors import UserError
from engine.events import LabelResults, Mistake, OverfitExample, Previewed, Working
from engine.job import Job, within
from engine.models.base import LanguageModel, SequenceModel, evaluating, parameters_of
from engine.runtime.plan import Plan, row_lengths
from engine.tasks.base import PREVIEW_ITEMS, Prepared, StoredRun, Task
from engine.tasks.batch_sampler import BatchSampler, Indices
from engine.tasks.labels.predict import (
    NOT_FINE_TUNED,
    Head,
    Predictor,
    extract_features,
    language_loss,
    reading_tokens,
    shown,
)
from engine.tasks.labels.scheme import LabelScheme, find_scheme, label_metrics
from engine.tasks.labels.sequences import Encoded, Packed, encode_table, in_batches, packed

FEWEST_SCORED = 250  # The accuracy on fewer rows than this is mostly noise.
MISTAKES = 20  # The results list this many of the worst mistakes.
MOST_CLASSES = 200  # With more classes than this, there is no confusion matrix.


@dataclass(slots=True)
class LabelBatch:
    grid: Packed
    targets: Tensor  # (rows,)
    count: int  # the number of rows
    frozen_reading: tuple[Tensor, Tensor] | None = None  # a frozen model's features and next-token loss


@dataclass(frozen=True)
class HeadOutputs:
    """The head's outputs for some rows, with their targets and the next-token loss on their text."""

    outputs: Tensor
    targets: Tensor
    lm_loss: float


class EncodedTable(NamedTuple):
    corpus: LabelledCorpus
    scheme: LabelScheme
    encoded: dict[str, list[Encoded]]


class Labels(Task):
    model: SequenceModel
    tokenizer: MarkedTokenizer
    series = ("loss", "task_loss", "lm_loss")
    trained_on = "the labels of {source}"
    # It is the labels that the overfit check must memorise, and not the texts.
    overfit_settings = {"finetune.lm_weight": 0.0, "finetune.head_dropout": 0.0}  # noqa: RUF012

    def __init__(self, plan: Plan, model: LanguageModel, dataset: EncodedTable) -> None:
        super().__init__(plan, model, dataset)
        corpus, scheme, encoded = dataset
        config = plan.config
        assert config.finetune
        self.head = Head(scheme, self.model.state_width(), config.finetune.head_dropout)
        self.scheme = scheme
        self.rows = corpus.splits
        self._encoded = encoded
        self._targets = {
            split: np.array(scheme.targets(rows), np.float32) for split, rows in self.rows.items()
        }
        self._lm_weight = config.finetune.lm_weight
        self._frozen = config.finetune.freeze == "all"
        self._feature_cache: dict[tuple[str, bytes], tuple[Tensor, Tensor]] = {}
        order = "epochs" if self._frozen else config.train.order
        self._batch_sampler = BatchSampler(len(encoded["train"]), config.seed, order)
        if not self._lm_weight:
            for parameter in parameters_of(*model.parts().outputs):
                parameter.requires_grad_(False)  # Only the next-token loss would reach it.

    @classmethod
    def check(cls, config: Config, data: Data) -> None:
        assert isinstance(data, LabelledCorpus)
        find_scheme(config, data)

    @classmethod
    def prepare(cls, config: Config, data: Data, tokenizer: Tokenizer) -> Job[Prepared]:
        assert isinstance(data, LabelledCorpus) and isinstance(tokenizer, MarkedTokenizer)
        encoded, notes = yield from encode_table(config, data, tokenizer)
        lengths = row_lengths({split: [row.tokens for row in rows] for split, rows in encoded.items()})
        return Prepared(
            EncodedTable(data, find_scheme(config, data), encoded), tokenizer, lengths, tuple(notes)
        )

    def forward(self, batch: LabelBatch) -> Tensor:
        features, lm_loss = batch.frozen_reading or self._read(batch.grid)
        task_loss = self.head.loss(self.head(features), batch.targets)
        return torch.stack([task_loss + self._lm_weight * lm_loss, task_loss, lm_loss])

    def _read(self, grid: Packed) -> tuple[Tensor, Tensor]:
        """Return the hidden states at the extract tokens, and the next-token loss."""
        states = self.model.states(grid.inputs, grid.positions)
        with torch.set_grad_enabled(torch.is_grad_enabled() and self._lm_weight > 0):
            lm_loss = language_loss(self.model, states, grid)
        return extract_features(states, grid), lm_loss

    def get_batch(self, step: int, batch_size: int, part: slice) -> LabelBatch:
        if self._frozen:
            # Features are cached by batch, so each epoch only reorders the first epoch's batches. Caching
            # single rows would break exact resume, since a row's rounding depends on its batch.
            batches = math.ceil(self._batch_sampler.population / batch_size)
            epoch, place = divmod(step, batches)
            step = int(np.random.default_rng([self.config.seed, epoch, 2]).permutation(batches)[place])
        return self._batch("train", self._batch_sampler.step(step, batch_size)[part])

    def _batch(self, split: str, indices: Indices) -> LabelBatch:
        device = self.runtime.device
        grid = packed([self._encoded[split][index] for index in indices], device)
        targets = torch.from_numpy(self._targets[split][indices]).to(device)
        reading = self._read_once((split, indices.tobytes()), grid) if self._frozen else None
        return LabelBatch(grid, targets, len(indices), reading)

    def _read_once(self, rows: tuple[str, bytes], grid: Packed) -> tuple[Tensor, Tensor]:
        """Cache a frozen model's features. If `forward` did so, torch would recompile it for each batch."""
        if rows not in self._feature_cache:
            with evaluating(self.model), self.runtime.autocast():
                self._feature_cache[rows] = self._read(grid)
        return self._feature_cache[rows]

    def read(self, split: str, limit: int | None = None) -> Job[HeadOutputs]:
        """Run the model on a split, or on evenly spaced rows of it that have about `limit` tokens."""
        rows = self._encoded[split]
        if not rows:
            raise UserError(f"The {split} split has nothing to score. See data.fractions.")
        wanted = len(rows)
        if limit is not None:
            wanted = min(wanted, max(FEWEST_SCORED, math.ceil(limit * wanted / self.tokens(split))))
        indices = np.arange(wanted) * len(rows) // wanted
        outputs, lm_total, lm_count = [], 0.0, 0
        for part in in_batches([rows[index] for index in indices], reading_tokens(self.model)):
            yield Working(f"scoring {split}", part.start / wanted)
            self.runtime.activate()
            batch = self._batch(split, indices[part])
            with evaluating(self), self.runtime.autocast():
                features, lm_loss = batch.frozen_reading or self._read(batch.grid)
                outputs.append(self.head(features).cpu())
            predictions = int((batch.grid.next_tokens >= 0).sum())
            lm_total, lm_count = lm_total + float(lm_loss) * predictions, lm_count + predictions
        return HeadOutputs(
            torch.cat(outputs), torch.from_numpy(self._targets[split][indices]), lm_total / lm_count
        )

    def metrics(self, reading: HeadOutputs) -> dict[str, float]:
        """Here `loss` is the task loss alone, so that runs with different lambdas can be compared."""
        return {
            "loss": float(self.head.loss(reading.outputs, reading.targets)),
            **label_metrics(self.scheme, reading.outputs.numpy(), reading.targets.numpy()),
            "lm_loss": reading.lm_loss,
            "perplexity": math.exp(min(reading.lm_loss, 700)),
        }

    def score(self, split: str, limit: int | None = None) -> Job[dict[str, float]]:
        return self.metrics((yield from self.read(split, limit)))

    def tokens(self, split: str) -> int:
        return sum(row.tokens for row in self._encoded[split])

    def baselines(self) -> dict[str, float]:
        train, val = self._targets["train"], self._targets["val"]
        if not self.scheme.classes:
            return {"uniform": float(np.square(val).mean())}  # This is the error of predicting the mean.
        counts = np.bincount(train.astype(np.int64), minlength=len(self.scheme.classes))
        shares = counts.clip(min=0.5) / counts.clip(min=0.5).sum()  # No class gets a share of zero.
        return {
            "uniform": math.log(len(self.scheme.classes)),
            "class_shares": float(-np.log(shares[val.astype(np.int64)]).mean()),
            "majority_accuracy": float((val == counts.argmax()).mean()),
        }

    def guessing_loss(self) -> float:
        return self.baselines()["uniform"] + max(1.0, self._lm_weight) * math.log(len(self.tokenizer))

    def comparison_key(self) -> str:
        asked = (self.rows["val"], self.scheme.classes, self.scheme.spread)
        return hashlib.sha256(repr(asked).encode()).hexdigest()[:16]

    def samples(self, step: int) -> Job[tuple[str, ...]]:
        yield from ()
        return ()

    @classmethod
    def preview(cls, run: StoredRun) -> Job[Previewed]:
        task = yield from run.task()
        assert isinstance(task, Labels)
        rows = task.rows["val"][:PREVIEW_ITEMS]
        predicted = yield from within(math.inf, task.predictor().predict(rows), Working("predicting"))
        predictions = predicted.predictions if predicted else ()
        answers = (each.label or f"{each.score:.3g}" for each in predictions)
        beside_the_truth = tuple(zip(answers, task.truths(rows), strict=True))
        return Previewed(tuple(each.text for each in predictions), run.step, beside_the_truth)

    @classmethod
    def report_sampling(cls, tokenizer: Tokenizer) -> None:
        return None

    def results(self, step: int) -> Job[LabelResults]:
        return label_results(self, step)

    def overfit_batch(self, examples: int) -> LabelBatch:
        return self._batch("train", np.arange(min(examples, len(self.rows["train"]))))

    def overfit_answers(self, examples: int) -> list[OverfitExample]:
        rows, scheme = self.rows["train"][:examples], self.scheme
        inputs = [repr(row.sequences) for row in self._encoded["train"][:examples]]
        targets = self._targets["train"][:examples]
        asked, pairs = Counter(inputs), Counter(zip(inputs, targets, strict=True))
        answers = []
        for row, encoded, same, target in zip(rows, self._encoded["train"], inputs, targets, strict=False):
            outputs = self.predictor().outputs([encoded])[0]
            if scheme.classes:
                predicted, truth = scheme.classes[int(outputs.argmax())], scheme.classes[int(target)]
                probability, best = float(outputs.softmax(-1)[int(target)]), pairs[same, target] / asked[same]
            else:  # A score's probability is taken as exp(-squared error), so its loss is -log of that.
                predicted, truth = f"{float(outputs[0]) * scheme.spread + scheme.mean:.3g}", row.label
                middle = targets[[other == same for other in inputs]].mean()
                probability, best = (math.exp(-(float(x - target) ** 2)) for x in (outputs[0], middle))
            answers.append(OverfitExample(shown(row), truth, predicted, probability, best))
        return answers

    def example_tokens(self, count: int) -> Tensor:
        tokens = (token for row in self._encoded["val"] for token in row.sequences[0])
        return torch.tensor(list(islice(tokens, count)), device=self.runtime.device)

    def truths(self, rows: list[Row]) -> list[str]:
        """Return the rows' true labels, spelt as the model's answers are."""
        if not self.scheme.classes:
            return [row.label for row in rows]
        targets = zip(rows, self.scheme.targets(rows), strict=True)
        return [
            self.scheme.choice_names(len(row.choices) or len(self.scheme.classes))[int(n)]
            for row, n in targets
        ]

    def example_text(self) -> str:
        return shown(self.rows["val"][0])

    @contextmanager
    def without_cached_features(self) -> Iterator[None]:
        remembered, self._feature_cache = self._feature_cache, {}
        try:
            yield
        finally:
            self._feature_cache = remembered

    def extras(self) -> dict[str, Any]:
        return {"task": self.scheme.model_dump(mode="json")}

    def predictor(self) -> Predictor:
        return Predictor(self.model, self.head, self.tokenizer, self.config.data)


def as_labels(task: Task) -> Labels:
    if not isinstance(task, Labels):
        raise UserError(NOT_FINE_TUNED)
    return task


def label_results(task: Labels, step: int) -> Job[LabelResults]:
    reading = yield from task.read("val")
    metrics, classes = task.metrics(reading), task.scheme.classes
    confusion = np.zeros((len(classes),) * 2 if len(classes) <= MOST_CLASSES else (0, 0), np.int64)
    if classes:
        metrics["majority_accuracy"] = task.baselines()["majority_accuracy"]
    if confusion.size:
        np.add.at(confusion, (reading.targets.long().numpy(), reading.outputs.argmax(1).numpy()), 1)
    counts = tuple(map(tuple, confusion.tolist()))
    return LabelResults(step, metrics, classes, counts, _mistakes(task, reading))


def _mistakes(task: Labels, reading: HeadOutputs) -> tuple[Mistake, ...]:
    scheme, rows = task.scheme, task.rows["val"]
    if scheme.classes:
        confidence, answers = reading.outputs.softmax(1).max(1)
        confidence = confidence * (answers != reading.targets)
    else:
        answers = reading.outputs[:, 0] * scheme.spread + scheme.mean
        confidence = (reading.outputs[:, 0] - reading.targets).abs() * scheme.spread
    return tuple(
        Mistake(
            shown(rows[n]),
            scheme.classes[int(reading.targets[n])] if scheme.classes else rows[n].label,
            scheme.classes[int(answers[n])] if scheme.classes else f"{float(answers[n]):.4g}",
            float(confidence[n]),
        )
        for n in confidence.argsort(descending=True, stable=True)[:MISTAKES].tolist()
        if confidence[n] > 0
    )
