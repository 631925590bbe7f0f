"""One plain reading of a run's curves."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from engine.runs.history import RunHistory

Name = Literal["waiting", "learning", "plateau", "overfitting", "oscillating", "diverged", "overconfident"]


@dataclass(frozen=True)
class Verdict:
    name: Name
    sentence: str
    advice: str


def judge(history: RunHistory) -> Verdict:
    status, scores = history.status, history.scores()
    if status.status == "diverged":
        return Verdict(
            "diverged",
            f"The loss blew up at step {status.diverged_at or 0:,}. Step {status.step:,} is saved.",
            "Lower train.lr; the lr finder shows how far.",
        )
    if not scores or not status.baselines:
        return Verdict("waiting", "Nothing has been scored yet.", "Start the run.")
    uniform, first = status.baselines["uniform"], scores[0][1]
    val = status.metrics.get("val_loss", scores[-1][1]) if status.step >= scores[-1][0] else scores[-1][1]
    standing = _standing(val, status.baselines)
    if history.config.model.type == "bigram":
        return Verdict("plateau", f"{standing} Counting is done in one step.", "An MLP sees more context.")
    fall, zigzag = _recent_movement(scores)
    shaking = zigzag > 0.03 or zigzag > max(0.004, 2 * fall)
    if first > 2 * uniform and uniform < val <= first and not shaking:
        return Verdict(
            "overconfident",
            f"It began at {first:.1f}, where guessing gives {uniform:.2f}: sure of itself, and wrong.",
            'These steps only shrink the weights. model.init = "scaled" skips them.',
        )
    if len(scores) < 2 or history.step < 8:
        return Verdict("waiting", f"{standing} It is too early to say more.", "Keep training.")

    series = "task_loss" if "task_loss" in history.columns else "loss"
    recent = history.curve(series, 16, start=history.step * 9 // 10).mean
    train = status.metrics.get("train_loss", float(recent.mean()) if len(recent) else val)
    best_step, best = min(scores, key=lambda score: score[1])
    turned = scores[-1][1] > best + 0.02 * uniform
    if val - train > (0.05 if turned else 0.12) * uniform and train < uniform and not shaking:
        since = f" It was best at step {best_step:,}." if turned else ""
        return Verdict(
            "overfitting",
            f"Train is at {train:.2f} but validation at {val:.2f}: it is memorising.{since}",
            "Try more data, fewer steps, a smaller model, dropout or weight decay.",
        )
    if shaking or (val > max(first, uniform) * 1.02 and history.step >= 50):
        return Verdict(
            "oscillating",
            f"The loss jumps about instead of settling. {standing}",
            "Lower train.lr, let it decay, or use a larger batch.",
        )
    if fall < 0.002:
        stuck = val > status.baselines.get("bigram", 0.95 * uniform)
        return Verdict(
            "plateau",
            f"The loss has stopped falling. {standing}",
            "The rate may be far off: try the lr finder." if stuck else "Try a lower rate, or more context.",
        )
    finished = status.status == "finished"
    advice = "More steps, more context or a larger model may gain more." if finished else "Keep training."
    return Verdict("learning", standing, advice)


def _standing(val: float, baselines: dict[str, float]) -> str:
    uniform, bigram = baselines["uniform"], baselines.get("bigram")
    if bigram is not None and abs(val - bigram) < 0.005:
        return f"Validation {val:.2f} is what counting pairs gives; guessing gives {uniform:.2f}."
    if bigram is not None and val < min(bigram, uniform):
        return f"Validation {val:.2f} beats the bigram's {bigram:.2f}."
    if val < uniform - 0.005:
        but = "" if bigram is None else f", but not the bigram's {bigram:.2f}"
        return f"Validation {val:.2f} beats guessing ({uniform:.2f}){but}."
    return f"Validation {val:.2f} is no better than guessing ({uniform:.2f})."


def _recent_movement(scores: list[tuple[int, float]]) -> tuple[float, float]:
    """Over the latter half of the run, as shares of the loss: how far it fell, and its zigzag per score.

    The validation sample is fixed, so a zigzag comes from the weights and not from the batches.
    """
    recent = [loss for step, loss in scores if step >= scores[-1][0] / 2]
    losses = np.array(recent if len(recent) > 1 else [loss for _, loss in scores[-2:]])
    half, moves = len(losses) // 2, np.diff(losses)
    if not half:
        return 0.0, 0.0
    zigzag = min(moves.clip(min=0).sum(), -moves.clip(max=0).sum()) / len(moves) if len(moves) > 2 else 0
    size = max(losses.mean(), 0.1)
    return float((losses[:half].mean() - losses[-half:].mean()) / size), float(zigzag / size)
