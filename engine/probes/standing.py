"""Where a run stands now. The verdict and the chart's legend both quote these figures."""

import numpy as np

from engine.runs.history import RunHistory


def train_loss(history: RunHistory) -> float | None:
    """The saved score if it is of this very step, or else the mean batch of the last tenth of the steps."""
    status = history.status
    if status.step >= history.step and "train_loss" in status.metrics:
        return status.metrics["train_loss"]
    series = "task_loss" if "task_loss" in history.columns else "loss"
    recent = history.curve(series, 16, start=history.step * 9 // 10).mean
    with np.errstate(all="ignore"):  # a diverged run's losses may be anything
        return float(recent.mean()) if len(recent) else None


def validation_metrics(history: RunHistory) -> dict[str, float]:
    """The newest. The saved ones are of the whole split, so they outrank a logged sample of the same step."""
    status = history.status
    logged = [entry for entry in history.entries if "val_loss" in entry["metrics"]]
    if "val_loss" in status.metrics and (not logged or status.step >= logged[-1]["step"]):
        return status.metrics
    return dict(logged[-1]["metrics"]) if logged else {}
