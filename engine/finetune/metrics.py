"""How good a task's answers are."""

import numpy as np
from numpy.typing import NDArray

from engine.finetune.task import Task

Floats = NDArray[np.float32]


def task_metrics(task: Task, outputs: Floats, targets: Floats) -> dict[str, float]:
    if not task.classes:
        return {"pearson": pearson(outputs[:, 0], targets)}
    truth, predicted = targets.astype(np.int64), outputs.argmax(1)
    size = len(task.classes)
    hits = np.bincount(truth[truth == predicted], minlength=size)
    named = np.bincount(truth, minlength=size) + np.bincount(predicted, minlength=size)
    # Macro F1: every class that occurs counts the same, however rare.
    f1 = (2 * hits[named > 0] / named[named > 0]).mean()
    metrics = {"accuracy": float(hits.sum() / len(truth)), "f1": float(f1)}
    if len(set(predicted)) == 1 < len(set(truth)):  # which can look accurate, where one class is common
        metrics["one_answer"] = 1.0
    return metrics


def pearson(first: Floats, second: Floats) -> float:
    """0 where either is constant."""
    a, b = (values - values.mean(dtype=np.float64) for values in (first.astype(np.float64), second))
    scale = np.sqrt((a @ a) * (b @ b))
    return float(a @ b / scale) if 0 < scale < np.inf else 0.0
