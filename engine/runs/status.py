"""A run at a glance: status.json, which describes the latest checkpoint."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from engine.config.migration import FORMAT_VERSION


class Headline(BaseModel, frozen=True):
    """The metric that a run is judged by. It chooses the best checkpoint, and is the one that is charted."""

    metric: str = "loss"
    higher_is_better: bool = False

    @property
    def key(self) -> str:
        """Its name among a run's validation metrics."""
        return f"val_{self.metric}"

    def as_loss(self, score: float) -> float:
        """The score, negated if need be, so that lower is always better."""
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
    # train_loss, val_loss and so on, over whole splits. Empty when the run stopped too fast to score them.
    metrics: dict[str, float] = {}
    diverged_at: int | None = None
    headline: Headline = Headline()
    series: tuple[str, ...] = ("loss",)  # what is logged at each step, after the rate
    baselines: dict[str, float] = {}  # uniform and bigram losses, and others by name
    tokens_per_example: float = 0.0  # the mean number of predictions; 0 in a run of an earlier format
    yardstick: str = ""  # losses are comparable only between runs with the same one

    @property
    def levels(self) -> dict[str, float]:
        """The baselines to show, as headline scores by name. A task may have none."""
        known = self.baselines
        # A classifier that guesses is taken to know how common each class is.
        levels = {"guessing": known.get("class_shares", known.get("uniform")), "bigram": known.get("bigram")}
        return {name: score for name, score in levels.items() if score is not None}

    def result(self) -> dict[str, Any]:
        """What `run` and `resume` report."""
        shown = {"status", "step", "total_steps", "parameters", "train_seconds", "device", "diverged_at"}
        return self.model_dump(include=shown) | {"train_loss": None, "val_loss": None} | self.metrics
