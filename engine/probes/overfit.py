"""The overfit check tests that the model and the training loop can memorise a handful of examples."""

import math
from collections.abc import Iterable
from statistics import fmean

from engine.config import Config, TrainSettings
from engine.errors import UserError
from engine.events import OverfitReport
from engine.job import Job
from engine.models.layers import batch_norms
from engine.probes.lr_finder import fresh_task
from engine.runtime.plan import require_memory_to_step
from engine.tasks.base import Task, task_class
from engine.training.loop import Trainer

TOLERANCE = 0.1  # The check passes if the loss is within this much of the floor, the lowest possible loss.
CLOSE_ENOUGH = 0.03  # Training stops early once the loss is within this much of the floor.
UNREGULARISED = {
    "model.dropout": 0.0,
    "train.weight_decay": 0.0,
    "train.label_smoothing": 0.0,
    "train.accumulate": 1,
}


def check_overfit(config: Config) -> Job[OverfitReport]:
    task_type = task_class(config)
    if (metric := task_type.headline.metric) != "loss":
        raise UserError(f"The overfit check tests the cross-entropy, but this task is judged by {metric}.")
    task = yield from fresh_task(config.with_values(UNREGULARISED | dict(task_type.overfit_settings)))
    return (yield from memorise(task))


def memorise(task: Task) -> Job[OverfitReport]:
    config = task.config
    count = config.probe.overfit_examples
    require_memory_to_step(task.plan, task, TrainSettings(batch_size=task.overfit_rows(count)))
    batch = task.overfit_batch(count)
    # If one context appears with different targets, no model can reach a loss of zero.
    floor = _mean_loss(answer.best_possible for answer in task.overfit_answers(count))
    trainer = Trainer(task, get_batch=lambda step, batch_size, part: batch)
    for norm in batch_norms(task):
        if batch.count == 1:
            raise UserError("Batch norm cannot train on one example. Raise probe.overfit_examples.")
        norm.momentum = 1.0  # The batch never changes, so its latest statistics are the right ones.
    total = config.probe.overfit_steps
    losses: list[float] = []
    while len(losses) < total:
        # `take_some_steps` stops by the clock. Ending on a multiple of 10 gives one result at any speed.
        until = min(total, len(losses) // 10 * 10 + 10)
        losses += trainer.take_some_steps(lambda step: config.train.lr * (1 - step / total), until)[1][
            :, 0
        ].tolist()
        settled = len(losses) % 10 == 0 and max(losses[-3:]) < floor + CLOSE_ENOUGH
        if settled or not math.isfinite(losses[-1]):
            break
        yield OverfitReport(tuple(losses), floor)
    answers = tuple(task.overfit_answers(count))
    loss = _mean_loss(answer.probability for answer in answers)
    passed = loss <= floor + TOLERANCE
    finding = f"{loss:.3f} against a floor of {floor:.3f}"
    finding += f", after {len(losses):,} steps." if passed else f". {_likely_cause(trainer, losses, floor)}"
    finite = tuple(filter(math.isfinite, losses))
    return OverfitReport(finite, floor, answers, loss if math.isfinite(loss) else None, passed, finding)


def _mean_loss(probabilities: Iterable[float]) -> float:
    return abs(fmean(math.log(max(probability, 1e-45)) for probability in probabilities))


def _likely_cause(trainer: Trainer, losses: list[float], floor: float) -> str:
    if not max(losses) < 3 * losses[0] + 1 or not math.isfinite(losses[-1]):
        return "The loss blew up: suspect a learning rate that is too high."
    if cause := trainer.config.model.known_problem(steps=math.inf):
        return cause
    trainer.forward_backward.gradient(trainer.step, trainer.settings)
    unreached = [name for name, weight in trainer.optimizer.parameters.items() if weight.grad is None]
    if unreached:
        return f"No gradient reaches {unreached[0]}: suspect a detached tensor."
    if losses[-1] < floor + TOLERANCE:
        return (
            "The training loss is low, yet the answers are wrong: suspect targets that do not match "
            "their inputs, or a model that can see its target."
        )
    tenth = max(1, len(losses) // 10)
    jitter = fmean(abs(a - b) for a, b in zip(losses[-tenth:], losses[-tenth - 1 :], strict=False))
    if jitter > 0.02:
        return "The loss jumps about on a fixed batch: suspect shuffled targets, or a rate that is too high."
    return "The loss stalls above the floor: suspect a learning rate that is too low, or a model too small."
