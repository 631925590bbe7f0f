"""The learning-rate finder: train a fresh model at an ever higher rate, and see where the loss turns."""

import numpy as np
from numpy.typing import NDArray

from engine.config import Config
from engine.errors import UserError
from engine.events import LrCurve
from engine.training.bursts import Bursts
from engine.training.objective import Job, Objective
from engine.training.setup import build_objective
from engine.training.trainer import Trainer

Floats = NDArray[np.float64]
# The bottom of the curve is flat, noisy, and close to where training breaks. The end of the descent is none
# of these: it is where the loss has made this share of its fall.
DESCENT = 0.93
RUN_STEPS_PER_RATE = 8


def require_gradients(config: Config) -> None:
    if config.model.type == "bigram" and not config.finetune:
        raise UserError("A count bigram does not learn by gradient, so this probe has nothing to test.")


def find_lr(config: Config) -> Job[LrCurve]:
    require_gradients(config)
    objective = yield from build_objective(config)
    trainer, bursts = Trainer(objective), Bursts()
    rates = np.geomspace(config.probe.lr_min, config.probe.lr_max, _steps(objective))
    window = len(rates) // 30 + 1
    losses: Floats = np.empty(0)
    while len(losses) < len(rates):
        burst = rates[len(losses) : len(losses) + bursts.size]
        with bursts.timing(len(burst)):
            losses = np.append(losses, trainer.advance(burst.tolist())[:, 0])
        if (end := _divergence(losses, window)) is not None:
            losses = losses[:end]
            break
        yield LrCurve(tuple(rates[: len(losses)].tolist()), tuple(smooth(losses, window).tolist()))
    curve = suggest(rates[: len(losses)], losses, window, diverged=len(losses) < len(rates))
    yield curve
    return curve


def _steps(objective: Objective) -> int:
    """More for a longer run: it wants a lower rate, and a slower climb bottoms out at one."""
    train = objective.config.train
    affordable = 1e10 / (objective.parameter_count() * train.batch_size * objective.tokens_per_example)
    wanted = min(train.steps / RUN_STEPS_PER_RATE, affordable)
    return objective.config.probe.lr_steps or int(np.clip(wanted, 120, 1000))


def smooth(values: Floats, window: int) -> Floats:
    """A centred mean: a trailing one would shift the minimum to a higher rate."""
    sums, index = np.append(0, np.cumsum(values)), np.arange(len(values))
    first, last = (index - window).clip(min=0), (index + window + 1).clip(max=len(values))
    means: Floats = (sums[last] - sums[first]) / (last - first)
    return means


def _divergence(losses: Floats, window: int) -> int | None:
    """The first step at which the loss has clearly turned, whatever the size of the bursts."""
    broken = np.flatnonzero(~(losses < 1000 * (1 + losses[0])))
    sound = losses[: broken[0]] if len(broken) else losses
    if len(sound) >= window:
        recent = np.convolve(sound, np.ones(window) / window, "valid")
        turned = np.flatnonzero(recent > np.maximum(2 * np.minimum.accumulate(recent), 0.7 * recent[0]) + 0.5)
        if len(turned):
            return int(turned[0]) + window
    return len(sound) if len(broken) else None


def suggest(rates: Floats, losses: Floats, window: int, diverged: bool) -> LrCurve:
    curve = smooth(losses, window)
    shown = tuple(rates.tolist()), tuple(curve.tolist())
    noise = float(np.median(np.abs(losses - curve))) / window**0.5 if len(curve) else 0.0
    if len(curve) <= window or curve[0] - curve.min() <= max(0.02 * curve[0], 6 * noise):
        advice = "Lower probe.lr_min." if diverged else "Raise probe.lr_max, or run the overfit check."
        return LrCurve(*shown, True, None, f"The loss did not fall at any rate tried. {advice}")
    floor = np.flatnonzero(curve <= curve[0] - DESCENT * (curve[0] - curve.min()))
    suggestion = float(f"{rates[floor[0]]:.2g}")
    message = f"The loss stops falling steeply at {suggestion:g}. Higher rates gain little, and then break."
    if floor[-1] == len(curve) - 1 and not diverged:
        message = f"The loss had not turned yet. A higher probe.lr_max may improve on {suggestion:g}."
    return LrCurve(*shown, True, suggestion, message)
