"""Where a fine-tuned model is right and wrong, on the whole validation split."""

import numpy as np

from engine.errors import UserError
from engine.events import Mistake, TaskResults
from engine.finetune.objective import Reading, TaskObjective
from engine.finetune.predict import NOT_FINE_TUNED, shown
from engine.job import Job
from engine.training.objective import Objective

MISTAKES = 20
MOST_CLASSES = 200  # in a confusion matrix


def task_results(objective: Objective, step: int) -> Job[TaskResults]:
    if not isinstance(objective, TaskObjective):
        raise UserError(NOT_FINE_TUNED)
    reading = yield from objective.read("val")
    metrics, classes = objective.metrics(reading), objective.task.classes
    confusion = np.zeros((len(classes),) * 2 if len(classes) <= MOST_CLASSES else (0, 0), np.int64)
    if classes:
        metrics["majority_accuracy"] = objective.baselines()["majority_accuracy"]
    if confusion.size:
        np.add.at(confusion, (reading.targets.long().numpy(), reading.outputs.argmax(1).numpy()), 1)
    counts = tuple(map(tuple, confusion.tolist()))
    return TaskResults(step, metrics, classes, counts, _mistakes(objective, reading))


def _mistakes(objective: TaskObjective, reading: Reading) -> tuple[Mistake, ...]:
    task, rows = objective.task, objective.rows["val"]
    if task.classes:
        confidence, answers = reading.outputs.softmax(1).max(1)
        confidence = confidence * (answers != reading.targets)
    else:
        answers = reading.outputs[:, 0] * task.spread + task.mean
        confidence = (reading.outputs[:, 0] - reading.targets).abs() * task.spread
    return tuple(
        Mistake(
            shown(rows[n]),
            task.classes[int(reading.targets[n])] if task.classes else rows[n].label,
            task.classes[int(answers[n])] if task.classes else f"{float(answers[n]):.4g}",
            float(confidence[n]),
        )
        for n in confidence.argsort(descending=True, stable=True)[:MISTAKES].tolist()
        if confidence[n] > 0
    )
