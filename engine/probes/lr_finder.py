"""The learning-rate finder trains a fresh model at a rising learning rate, to see where the loss blows up."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from engine.config import Config
from engine.errors import UserError
from engine.events import LrCurve
from engine.experiment.opening import build_task
from engine.job import Job
from engine.tasks.base import Task
from engine.text import significant
from engine.training.loop import Trainer

Floats = NDArray[np.float64]
# The suggested rate is where the loss has made this share of its fall. The minimum itself is a poor choice,
# because the curve there is flat, noisy, and close to divergence.
DESCENT = 0.93
RUN_STEPS_PER_RATE = 8  # By default, the finder tries one rate for every 8 steps of the real run.


def fresh_task(config: Config) -> Job[Task]:
    """Build an untrained task for a probe, without the config's scheduled changes of settings."""
    if not (config.model.learns_by_gradient or config.finetune):
        raise UserError(f"{config.model.name} does not learn by gradient, so this probe has nothing to test.")
    return (yield from build_task(config.with_values({"changes": []})))


def find_lr(config: Config) -> Job[LrCurve]:
    task = yield from fresh_task(config)
    trainer = Trainer(task)
    own = task.model.lr_search()  # This is None unless a student has written the search, as an exercise.
    lrs = np.array(
        (own.rates if own else np.geomspace)(config.probe.lr_min, config.probe.lr_max, _steps(task))
    )
    window = len(lrs) // 30 + 1
    losses: Floats = np.empty(0)
    while len(losses) < len(lrs):
        losses = np.append(losses, trainer.take_some_steps(lrs.item, len(lrs))[1][:, 0])
        if (end := _divergence(losses, window)) is not None:
            losses = losses[:end]
            break
        yield LrCurve(tuple(lrs[: len(losses)].tolist()), tuple(smooth(losses, window).tolist()))
    curve = suggest(lrs[: len(losses)], losses, window, diverged=len(losses) < len(lrs))
    if own and curve.losses:
        picked = significant(own.pick(list(curve.rates), list(curve.losses)), 2)
        return replace(curve, suggested_lr=picked, message=f"Your code picks {picked:g}.")
    return curve


def _steps(task: Task) -> int:
    """Return how many rates to try. Trying more gives a lower suggestion, which suits a longer run."""
    train = task.config.train
    affordable = 1e10 / (task.parameter_count() * train.batch_size * task.plan.lengths.mean)
    wanted = min(train.steps / RUN_STEPS_PER_RATE, affordable)
    return task.config.probe.lr_steps or int(np.clip(wanted, 120, 1000))


def smooth(values: Floats, window: int) -> Floats:
    """Return a centred moving average. A trailing one would shift the minimum to a higher learning rate."""
    sums, index = np.append(0, np.cumsum(values)), np.arange(len(values))
    first, last = (index - window).clip(min=0), (index + window + 1).clip(max=len(values))
    means: Floats = (sums[last] - sums[first]) / (last - first)
    return means


def _divergence(losses: Floats, window: int) -> int | None:
    """Return the first step where the loss has clearly risen, or None. Later losses never move that step."""
    broken = np.flatnonzero(~(losses < 1000 * (1 + losses[0])))
    sound = losses[: broken[0]] if len(broken) else losses
    if len(sound) >= window:
        recent = np.convolve(sound, np.ones(window) / window, "valid")
        turned = np.flatnonzero(recent > np.maximum(2 * np.minimum.accumulate(recent), 0.7 * recent[0]) + 0.5)
        if len(turned):
            return int(turned[0]) + window
    return len(sound) if len(broken) else None


def suggest(lrs: Floats, losses: Floats, window: int, diverged: bool) -> LrCurve:
    curve = smooth(losses, window)
    shown = tuple(lrs.tolist()), tuple(curve.tolist())
    noise = float(np.median(np.abs(losses - curve))) / window**0.5 if len(curve) else 0.0
    if len(curve) <= window or curve[0] - curve.min() <= max(0.02 * curve[0], 6 * noise):
        advice = "Lower probe.lr_min." if diverged else "Raise probe.lr_max, or run the overfit check."
        return LrCurve(*shown, True, None, f"The loss did not fall at any rate tried. {advice}")
    floor = np.flatnonzero(curve <= curve[0] - DESCENT * (curve[0] - curve.min()))
    suggestion = significant(lrs[floor[0]], 2)
    message = f"The loss stops falling steeply at {suggestion:g}. Higher rates gain little, then diverge."
    if floor[-1] == len(curve) - 1 and not diverged:
        message = f"The loss had not started to rise. A higher probe.lr_max may improve on {suggestion:g}."
    return LrCurve(*shown, True, suggestion, message)
