"""What the training loop minimises: a model, its data and its loss."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from engine.config import Config
from engine.config.finetune import BaseIdentity
from engine.data.sources import Manifest
from engine.data.tokens.base import Tokenizer
from engine.events import OverfitExample
from engine.job import Job
from engine.models.base import LanguageModel
from engine.models.lora import base_names
from engine.training.lengths import Lengths
from engine.training.runtime import Runtime

# To score at the end. The loss of fewer is mostly chance, and more only keep the user waiting.
FEWEST_TRAIN_TOKENS, MOST_TRAIN_TOKENS = 4096, 50_000


@dataclass(frozen=True)
class Plan:
    """All that is known about an experiment before its model takes any memory."""

    config: Config
    tokenizer: Tokenizer
    lengths: Lengths
    runtime: Runtime
    digest: str  # of the data
    manifest: Manifest
    overlap: dict[str, float]  # the share of a held-out split that this run or its base trains on
    base: BaseIdentity | None  # if only adapters are trained


class Objective(nn.Module, ABC):
    """Its parameters are what a checkpoint stores. The language model among them is `model`."""

    series: tuple[str, ...] = ("loss",)  # what `forward` returns; the first is minimised
    has_few_shapes = False  # of batch, which some ways of taking steps faster depend on

    def __init__(self, plan: Plan, model: LanguageModel) -> None:
        super().__init__()
        self.plan, self.model = plan, model
        self.config, self.tokenizer, self.runtime = plan.config, plan.tokenizer, plan.runtime

    @property
    def writer(self) -> LanguageModel:
        """What is sampled from."""
        return self.model

    @abstractmethod
    def forward(self, batch: Any) -> Tensor:
        """One number for each of `series`."""

    @abstractmethod
    def draw(self, step: int, batch_size: int, part: slice) -> Any:
        """That part of a step's batch. Its `count` is how many things its loss is the mean of."""

    @abstractmethod
    def score(self, split: str, limit: int | None = None) -> Job[dict[str, float]]:
        """`loss` and other metrics, over the split or a fixed sample of about `limit` tokens."""

    @abstractmethod
    def tokens(self, split: str) -> int: ...

    @abstractmethod
    def baselines(self) -> dict[str, float]:
        """Scores to compare with. `uniform` is the loss of guessing."""

    @abstractmethod
    def yardstick(self) -> str:
        """Equal for two objectives exactly when their validation losses can be compared."""

    @abstractmethod
    def overfit_batch(self, examples: int) -> Any:
        """The first few training examples."""

    @abstractmethod
    def overfit_answers(self, examples: int) -> list[OverfitExample]:
        """What the model says to each of them, asked one by one as a user would, not through that batch."""

    def calibrate(self) -> Job[None]:
        """Fits what is fitted on validation, and not learned. A run does so before each of its scores."""
        yield from ()

    def score_whole(self, split: str) -> Job[dict[str, float]]:
        """With any overlap beside the loss that it flatters."""
        metrics = yield from self.score(split)
        return metrics | ({"overlap": self.plan.overlap[split]} if split in self.plan.overlap else {})

    def final_metrics(self) -> Job[dict[str, float]]:
        val = yield from self.score_whole("val")
        sample = min(max(FEWEST_TRAIN_TOKENS, self.tokens("val")), MOST_TRAIN_TOKENS)
        train = yield from self.score("train", sample)
        return {"train_loss": train["loss"]} | {f"val_{name}": value for name, value in val.items()}

    @abstractmethod
    def some_tokens(self, count: int) -> Tensor:
        """Typical input as one stream, for probes to feed the model."""

    @abstractmethod
    def some_text(self) -> str:
        """A short example, as a user would type it."""

    def remembering_nothing(self) -> AbstractContextManager[None]:
        """For scoring a model that has been altered for a moment."""
        return nullcontext()

    def guessing_loss(self) -> float:
        """What training minimises, for a model that knows nothing. Far above it, a run has diverged."""
        return self.baselines()["uniform"]

    def left_out(self) -> set[str]:
        """The weights that a checkpoint does not store, since the base has them."""
        return base_names(self.model, "model") if self.plan.base else set()

    def extras(self) -> dict[str, Any]:
        """Plain values that a checkpoint needs besides the weights and the tokenizer."""
        return {}

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())
