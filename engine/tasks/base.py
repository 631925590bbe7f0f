"""A task is what a run learns: a model with its examples, batches, loss, metrics, baselines and samples."""

import copy
import importlib
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import torch
from torch import Tensor, nn

from engine.config import Config
from engine.data.loading import Data
from engine.data.tokens.base import Tokenizer
from engine.errors import UserError
from engine.events import LabelResults, OverfitExample, Previewed
from engine.job import Job
from engine.models.base import LanguageModel
from engine.models.lora import base_names
from engine.runs.checkpoint import Checkpoint
from engine.runs.status import Headline
from engine.runtime.plan import Lengths, Plan
from engine.sampling.generate import Sampler, preview_samples
from engine.sampling.settings import SamplingSettings

# These bound how many training tokens are scored at the end of a run. Fewer are noisy, and more are slow.
FEWEST_TRAIN_TOKENS, MOST_TRAIN_TOKENS = 4096, 50_000
PREVIEW_ITEMS, PREVIEW_TOKENS = 24, 160  # A preview has this many list entries, or tokens of running text.


@dataclass(frozen=True)
class Prepared:
    """A task's data as tokens. It is prepared before the model is built, to check that both fit in memory."""

    dataset: Any  # This is passed to the task's __init__.
    tokenizer: Tokenizer
    lengths: Lengths
    notes: tuple[str, ...] = ()


class StoredRun(Protocol):
    """A run whose model has been loaded. `sampler` works without the dataset, but `task` must read it."""

    @property
    def step(self) -> int: ...

    @property
    def sampler(self) -> Sampler: ...

    def task(self) -> Job["Task"]: ...


class Task(nn.Module, ABC):
    """A task is a module that wraps the language model, `model`. Checkpoints store the whole task."""

    headline: ClassVar[Headline] = Headline(metric="loss", higher_is_better=False)  # the main metric
    # The names of the numbers that `forward` returns. The first is minimised, and all are logged.
    series: ClassVar[tuple[str, ...]] = ("loss",)
    # Whether batches come in only a few shapes. CUDA graphs and the NumPy step need that.
    has_few_shapes: ClassVar[bool] = False
    # Overrides for the check that the model can overfit one batch. They turn off what prevents memorising.
    overfit_settings: ClassVar[Mapping[str, Any]] = {}
    # What a report says that the model was trained on.
    trained_on: ClassVar[str] = "{source}"

    def __init__(self, plan: Plan, model: LanguageModel, dataset: Any) -> None:
        super().__init__()
        self.plan, self.model, self.dataset = plan, model, dataset
        self.config, self.tokenizer, self.runtime = plan.config, plan.tokenizer, plan.runtime

    # Examples, batches and the loss

    @classmethod
    def check(cls, config: Config, data: Data) -> None:
        """Reject settings that cannot work, before minutes are spent on loading a model to fine-tune."""

    @classmethod
    @abstractmethod
    def prepare(cls, config: Config, data: Data, tokenizer: Tokenizer) -> Job[Prepared]:
        """Turn the data into tokens."""

    def start(self) -> None:
        """Do any setup before a new run's first step. A resumed run loads the result from its checkpoint."""

    @abstractmethod
    def get_batch(self, step: int, batch_size: int, part: slice) -> Any:
        """Return the slice `part` of a step's batch. The loss is a mean over the result's `count` targets.

        A task may make the batch by sampling from the model. For a run to resume exactly, any randomness
        must come from the run's seed and the step alone.
        """

    @abstractmethod
    def forward(self, batch: Any) -> Tensor:
        """Return the loss, and then one number for each of the other `series`."""

    def fit_counts(self) -> None:
        """Fill the tables of a model that learns by counting, and not by gradient."""
        raise UserError(f"{self.config.model.name} is count-based, so it cannot learn this task.")

    # Metrics and baselines

    @abstractmethod
    def score(self, split: str, limit: int | None = None) -> Job[dict[str, float]]:
        """Return the headline metric and any others, over a split or a fixed sample of `limit` tokens."""

    @abstractmethod
    def tokens(self, split: str) -> int:
        """Return how many tokens a split has."""

    @abstractmethod
    def comparison_key(self) -> str:
        """Return a string that is equal for two runs exactly when their validation scores can be compared."""

    def baselines(self) -> dict[str, float]:
        """Return headline scores to compare with, by name. `uniform` is the score of guessing."""
        return {}

    def guessing_loss(self) -> float:
        """Return the loss of a model that knows nothing. A run far above it has diverged."""
        return math.inf

    def calibrate(self) -> Job[None]:
        """Fit values such as a mixing weight on the validation data. This runs before each validation."""
        yield from ()

    def score_whole(self, split: str) -> Job[dict[str, float]]:
        """Score a whole split. `overlap` is the fraction of the split that is also in the training data."""
        metrics = yield from self.score(split)
        if split in self.plan.overlap:
            metrics = metrics | {"overlap": self.plan.overlap[split]}
        return metrics

    def final_metrics(self) -> Job[dict[str, float]]:
        val = yield from self.score_whole("val")
        train_tokens = min(max(FEWEST_TRAIN_TOKENS, self.tokens("val")), MOST_TRAIN_TOKENS)
        train = yield from self.score("train", train_tokens)
        shown = {f"train_{name}": train[name] for name in ("loss", self.headline.metric) if name in train}
        return shown | {f"val_{name}": value for name, value in val.items()}

    # Samples

    @property
    def sampling_model(self) -> LanguageModel:
        return self.model

    @classmethod
    def stored_sampling_model(
        cls, model: LanguageModel, tokenizer: Tokenizer, checkpoint: Checkpoint
    ) -> LanguageModel:
        """Build `sampling_model` from a checkpoint, without reading the dataset."""
        return model

    def samples(self, step: int) -> Job[tuple[str, ...]]:
        """Return a few texts to log beside each validation score."""
        return preview_samples(Sampler(self.sampling_model, self.tokenizer, step), items=6, tokens=60)

    @classmethod
    def preview(cls, run: StoredRun) -> Job[Previewed]:
        """Return the playground's preview: the model's output for a few inputs that never change."""
        texts = yield from preview_samples(run.sampler, PREVIEW_ITEMS, PREVIEW_TOKENS)
        return Previewed(texts, run.step)

    @classmethod
    def report_sampling(cls, tokenizer: Tokenizer) -> SamplingSettings | None:
        """Return how to draw the samples that a report shows, or None if the model writes no text."""
        return SamplingSettings(n=1 if tokenizer.boundary is None else 30, seed=0)

    def results(self, step: int) -> Job[LabelResults | None]:
        """Return the confusion matrix and the worst mistakes on validation, if the task has them."""
        yield from ()
        return None

    # Methods for the probes (engine/probes), which inspect a model

    @abstractmethod
    def example_tokens(self, count: int) -> Tensor:
        """Return typical input, as one stream of tokens."""

    @abstractmethod
    def example_text(self) -> str:
        """Return a short example, as a user would type it."""

    def overfit_rows(self, examples: int) -> int:
        """Return how many rows the batch of `overfit_batch` has."""
        return examples

    def overfit_batch(self, examples: int) -> Any:
        """Return the first few training examples, as one batch."""
        raise UserError("This task has no fixed examples to memorise, so it has no overfit check.")

    def overfit_answers(self, examples: int) -> list[OverfitExample]:
        """Run the model on each example of `overfit_batch` separately, to expose any bug in batching."""
        return []

    def without_cached_features(self) -> AbstractContextManager[None]:
        """Bypass any cached hidden states. A probe uses this to score a model that it has altered."""
        return nullcontext()

    # What a checkpoint stores

    def left_out(self) -> set[str]:
        """Name the weights that a checkpoint leaves out, since the pretrained (base) model has them."""
        return base_names(self.model, "model") if self.plan.base else set()

    def extras(self) -> dict[str, Any]:
        """Return any plain values that a checkpoint needs besides the weights and the tokenizer."""
        return {}

    def parameter_count(self) -> int:
        parts = (part for part in self.children() if not isinstance(part, Frozen))
        return sum(parameter.numel() for part in parts for parameter in part.parameters())


class Frozen(nn.Module):
    """A copy of a model that never learns, such as a reference or a teacher. Checkpoints store it too."""

    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return self  # Its dropout stays off while the task trains.

    @torch.no_grad()
    def forward(self, *inputs: Tensor) -> Tensor:
        logits: Tensor = self.model(*inputs)
        return logits


def task_class(config: Config) -> type[Task]:
    """Return the task that these settings choose from the list in engine/config/tasks.py."""
    module, _, name = str(config.task_name).rpartition(".")
    found: type[Task] = getattr(importlib.import_module(f"engine.tasks.{module}"), name)
    return found
