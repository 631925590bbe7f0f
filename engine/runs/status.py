"""The contents of status.json, which describes a run's latest checkpoint."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from engine.config.migration import FORMAT_VERSION


class Headline(BaseModel, frozen=True):
    """A run's main metric, such as loss or accuracy. It is charted, and it selects the best checkpoint."""

    metric: str = "loss"
    higher_is_better: bool = False

    @property
    def key(self) -> str:
        """The headline's name among a run's validation metrics."""
        return f"val_{self.metric}"

    def as_loss(self, score: float) -> float:
        """Return the score in a form where lower is better, by negating it if needed."""
        return -score if self.higher_is_better else score


class RunStatus(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format: int = FORMAT_VERSION
    status: Literal["training", "stopped", "finished", "diverged"] = "stopped"
    step: int = 0
    total_steps: int = 0
    parameters: int = 0
    train_seconds: float = 0.0
    device: str = ""
    # The final scores, such as train_loss and val_loss. They are missing if a stop left no time to score.
    metrics: dict[str, float] = {}
    diverged_at: int | None = None
    headline: Headline = Headline()
    series: tuple[str, ...] = ("loss",)  # The numbers logged at each step, after the learning rate.
    baselines: dict[str, float] = {}  # Headline scores to compare with, such as uniform and bigram.
    tokens_per_example: float = 0.0  # The mean number of targets per example. Old runs have 0.
    yardstick: str = ""  # A hash of the validation data. Scores compare only between runs with equal hashes.

    @property
    def levels(self) -> dict[str, float]:
        """The baselines to show, as headline scores by name. A task may have none."""
        known = self.baselines
        # For a classifier, the baseline guesses each class with its frequency in the data.
        levels = {"guessing": known.get("class_shares", known.get("uniform")), "bigram": known.get("bigram")}
        return {name: score for name, score in levels.items() if score is not None}

    def result(self) -> dict[str, Any]:
        """Return the fields that `run` and `resume` report."""
        shown = {"status", "step", "total_steps", "parameters", "train_seconds", "device", "diverged_at"}
        return self.model_dump(include=shown) | {"train_loss": None, "val_loss": None} | self.metrics
