"""Sum up a run's curves in one verdict, with advice. The chart's legend quotes the same figures."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from engine.config.train import learning_rate, lr_share
from engine.runs.history import RunHistory

Name = Literal[
    "waiting",
    "learning",
    "plateau",
    "overfitting",
    "memorising",
    "solved",
    "oscillating",
    "diverged",
    "overconfident",
    "one-answer",
    "past-best",
]
FEWEST_STEPS = 8  # No trend is reported before this step.
PAST_BEST = 0.1  # how far a metric must fall back from its best, as a share of its range over the run
STRONG_DECAY = 0.5  # With at least this much weight decay, a memorising model may still grok.
SOLVED = 0.98  # A task counts as solved from this validation accuracy on.
LEAST_FALL = 0.002  # A loss that falls by less than this share of itself is on a plateau.
SMALL_UPDATE = 1e-4  # update size over weight size; a good learning rate gives about 1e-3
SUDDEN_DROP = 3  # A learning rate that falls by this factor in one step counts as cut.
WAIT_FOR_DECAY = "Keep training: the schedule will lower the rate, and the loss usually falls with it."


@dataclass(frozen=True)
class Verdict:
    name: Name
    sentence: str
    advice: str


def judge(history: RunHistory) -> Verdict:
    """Return the run's verdict. If a setting is known to hold the run back, the advice names that setting."""
    status, config = history.status, history.config.at(history.step)
    if status.status == "diverged":
        what = "The loss blew up" if status.headline.metric == "loss" else "Training diverged"
        sentence = f"{what} at step {status.diverged_at or 0:,}. Step {status.step:,} is saved."
        return Verdict("diverged", sentence, "Lower train.lr; the lr finder shows how far.")
    if not history.scores():
        return Verdict("waiting", "Nothing has been scored yet.", "Start the run.")
    if status.headline.metric != "loss" or "uniform" not in status.baselines:
        return _by_headline(history)
    verdict = _by_loss(history)
    if config.data.kind == "pairs" and verdict.name != "waiting":
        verdict = _by_answers(history, verdict)
    cause = config.model.known_problem(config.train.steps)
    if config.train.label_smoothing and config.uses("train.label_smoothing"):
        cause = cause or "train.label_smoothing trades some of this loss for less confidence."
    if config.model.context == 1 and config.model.learns_by_gradient and history.status.status == "finished":
        cause = cause or "With one token of context, it can do no better than a bigram table."
    return replace(verdict, advice=cause) if cause and verdict.name in ("learning", "plateau") else verdict


def _by_headline(history: RunHistory) -> Verdict:
    """Judge a run only by the trend of its headline metric, which is the main score of its task."""
    headline, scores = history.status.headline, history.scores()
    latest = validation_metrics(history)[headline.key]
    comparisons = (
        f", {'better' if headline.as_loss(latest - level) < 0 else 'no better'} than {name} ({level:.3g})"
        for name, level in history.levels.items()
    )
    standing = f"Validation {headline.metric} is {latest:.3g}{''.join(comparisons)}."
    if len(scores) < 2 or history.step < FEWEST_STEPS:
        return Verdict("waiting", f"{standing} It is too early to say more.", "Keep training.")
    errors = [(step, headline.as_loss(score)) for step, score in scores]  # lower is better
    best_step, best = min(errors, key=lambda error: error[1])
    span = max(error for _, error in errors) - best
    if errors[-1][1] - best > max(PAST_BEST * span, 0.02 * abs(best)):
        sentence = f"{standing} It is past its best, {dict(scores)[best_step]:.3g} at step {best_step:,}."
        return Verdict("past-best", sentence, "Use the best checkpoint, or try a lower train.lr.")
    if _recent_movement(errors, 0)[0] < LEAST_FALL:
        return Verdict("plateau", f"{standing} It is flat.", "Try another train.lr, or a larger model.")
    advice = "More steps may gain more." if history.status.status == "finished" else "Keep training."
    return Verdict("learning", f"{standing} It is still improving.", advice)


def _by_answers(history: RunHistory, by_loss: Verdict) -> Verdict:
    """For prompt-answer pairs, revise the verdict by accuracy, which shows better if a rule was learned.

    Near zero, the loss jumps about harmlessly. And with strong weight decay, a model that has memorised its
    training answers may still find the rule much later, which is called grokking.
    """
    metrics, train = validation_metrics(history), train_score(history)
    if (accuracy := metrics.get("val_accuracy")) is None or train is None:
        return by_loss
    right = f"{math.floor(100 * accuracy)}% of the validation answers are exactly right."
    if accuracy >= SOLVED and "val_overlap" not in history.status.metrics:
        return Verdict("solved", right, "Try it on problems of your own.")
    may_grok = history.config.at(history.step).train.weight_decay >= STRONG_DECAY
    if may_grok and train < metrics["val_loss"] and by_loss.name != "learning":
        advice = "Keep training: under this much weight decay, a rule can come late."
        return Verdict("memorising", f"Train is at {train:.2f}, and {right}", advice)
    return by_loss


def _by_loss(history: RunHistory) -> Verdict:
    status, scores = history.status, history.scores()
    metrics = validation_metrics(history)
    guessing = history.levels["guessing"]
    first, val = scores[0][1], metrics["val_loss"]
    validation = _with_overlap(val, status.metrics.get("val_overlap", metrics.get("val_overlap")))
    standing = _one_answer(validation, metrics, guessing) or _against_baselines(validation, val, history)
    if not history.config.model.learns_by_gradient:
        counted = status.metrics.get("train_loss", val)
        if val - counted > 0.2 * status.baselines["uniform"]:
            sentence = f"{standing} Train is far lower, at {counted:.2f}: most contexts were seen too rarely."
            return Verdict("overfitting", sentence, "Try a shorter context, or more data.")
        advice = "A network can learn patterns that counting cannot."
        return Verdict("plateau", f"{standing} Counting is done in one step.", advice)
    too_early = len(scores) < 2 or history.step < FEWEST_STEPS
    if "val_one_answer" in metrics and not too_early:
        return Verdict("one-answer", standing, "Try more steps, another train.lr, or more of the rarer rows.")

    scale = status.baselines["uniform"]  # The thresholds below grow with the vocabulary, as losses do.
    dropped = _last_drop_in_rate(history)
    fall, zigzag = _recent_movement(scores, dropped)
    is_noisy = zigzag > 0.03 or zigzag > max(0.004, 2 * fall)
    if first > 2 * scale and guessing < val <= first and not is_noisy:
        return Verdict(
            "overconfident",
            f"It began at {first:.1f}, where guessing gives {guessing:.2f}: sure of itself, and wrong.",
            'These steps only shrink the weights. model.init = "scaled" skips them.',
        )
    if too_early:
        return Verdict("waiting", f"{standing} It is too early to say more.", "Keep training.")
    if dropped >= scores[-1][0]:
        advice = "The next score will show the effect."
        return Verdict("waiting", f"{standing} The rate has been cut since.", advice)

    train = train_score(history)
    best_step, best = min(scores, key=lambda score: score[1])
    has_risen = scores[-1][1] > best + 0.02 * scale
    stalled = scores[-1][1] > best and fall < LEAST_FALL
    if train is not None and train < guessing and val - train > (0.05 if has_risen else 0.12) * scale:
        # A gap alone is no harm while validation falls, and validation may simply be the harder text.
        if (has_risen or stalled) and not is_noisy:
            since = f" It was best at step {best_step:,}." if has_risen else ""
            return Verdict(
                "overfitting",
                f"Train is at {train:.2f} but validation at {validation}: the model is overfitting.{since}",
                "Try more data, fewer steps, a smaller model, dropout or weight decay.",
            )
        standing += f" Train is far lower, at {train:.2f}."
    settings = history.config.at(history.step).train
    will_decay = lr_share(settings, settings.steps) < lr_share(settings, history.step) / 2
    if is_noisy or (val > max(first, guessing) * 1.02 and history.step >= 50):
        advice = "Lower train.lr, let it decay, or use a larger batch."
        advice = WAIT_FOR_DECAY if will_decay and val < guessing else advice
        return Verdict("oscillating", f"The loss jumps about instead of settling. {standing}", advice)
    if fall < LEAST_FALL:
        advice = WAIT_FOR_DECAY if will_decay else "Try a lower rate, or more context."
        advice = "The rate may be far off: try the lr finder." if _is_behind(val, history) else advice
        return Verdict("plateau", f"The loss has stopped falling. {standing}", advice)
    return Verdict("learning", standing, _advice_while_learning(val, history))


def _advice_while_learning(val: float, history: RunHistory) -> str:
    if history.status.status != "finished":
        return "Keep training."
    if not _is_behind(val, history):
        return "More steps, more context or a larger model may gain more."
    largest_updates = [max(ratio for _, ratio in series) for series in history.updates().values() if series]
    if largest_updates and np.median(largest_updates) < SMALL_UPDATE:
        return "The learning rate is probably too low: try the lr finder."
    return "Try more steps, or check the rate with the lr finder."


def _is_behind(val: float, history: RunHistory) -> bool:
    """Return whether the run has yet to beat its pretrained base, else the bigram, else random guessing."""
    baselines = history.levels
    if "base" in baselines:  # The base was scored on a fixed sample, but `val` may cover the whole split.
        return max(val, history.scores()[-1][1]) > baselines["base"] - 0.005
    return val > baselines.get("bigram", 0.95 * baselines["guessing"])


def _with_overlap(val: float, overlap: float | None) -> str:
    """Format the validation loss, with a warning if some of the validation text is also in train."""
    if not overlap:
        return f"{val:.2f}"
    share = f"{overlap:.0%}" if overlap >= 0.01 else "under 1%"
    return f"{val:.2f} (flattered: {share} of it is also in train)"


def _one_answer(validation: str, metrics: dict[str, float], guessing: float) -> str | None:
    """Describe a classifier that gives every row the same label, or return None for any other model."""
    if "val_one_answer" not in metrics:
        return None
    return (
        f"It gives one answer, the same for every row, so its {metrics['val_accuracy']:.0%} accuracy is "
        f"only that answer's share. Validation is {validation}; guessing gives {guessing:.2f}."
    )


def _against_baselines(validation: str, val: float, history: RunHistory) -> str:
    baselines = history.levels
    if "base" in baselines:
        comparison = "is no better than" if _is_behind(val, history) else "beats"
        return f"Validation {validation} {comparison} its base's {baselines['base']:.2f}."
    guessing, bigram = baselines["guessing"], baselines.get("bigram")
    if bigram is not None and abs(val - bigram) < 0.005:
        return f"Validation {validation} equals the bigram's; guessing gives {guessing:.2f}."
    if bigram is not None and val < min(bigram, guessing):
        return f"Validation {validation} beats the bigram's {bigram:.2f}."
    if val < guessing - 0.005:
        but = "" if bigram is None else f", but not the bigram's {bigram:.2f}"
        return f"Validation {validation} beats guessing ({guessing:.2f}){but}."
    return f"Validation {validation} is no better than guessing ({guessing:.2f})."


def _last_drop_in_rate(history: RunHistory) -> int:
    """Return the step of the last sharp cut in the learning rate, or 0. Zigzags before it are ignored."""
    config = history.config

    def rate(step: int) -> float:
        return learning_rate(config.at(step).train, step)

    turns = [config.at(history.step).train.decay_step, *(change.step for change in config.changes)]
    drops = (step for step in turns if 0 < step <= history.step and rate(step - 1) > SUDDEN_DROP * rate(step))
    return max(drops, default=0)


def _recent_movement(scores: list[tuple[int, float]], last_drop: int) -> tuple[float, float]:
    """Return how far the loss fell in the latter half of the run, and how much it zigzagged per score.

    Both are shares of the loss. The validation sample is fixed, so a zigzag comes from the weights alone.
    """
    recent = [loss for step, loss in scores if step >= scores[-1][0] / 2]
    losses = np.array(recent if len(recent) > 1 else [loss for _, loss in scores[-2:]])
    half = len(losses) // 2
    moves = np.diff([loss for step, loss in scores if step >= max(last_drop, scores[-1][0] / 2)])
    if not half:
        return 0.0, 0.0
    zigzag = min(moves.clip(min=0).sum(), -moves.clip(max=0).sum()) / len(moves) if len(moves) > 2 else 0
    size = max(abs(losses.mean()), 0.1)
    return float((losses[:half].mean() - losses[-half:].mean()) / size), float(zigzag / size)


def headline_series(history: RunHistory) -> str | None:
    """Return the series that logs the headline metric. `task_loss` is a loss without auxiliary terms."""
    metric = history.status.headline.metric
    return next((name for name in (f"task_{metric}", metric) if name in history.columns), None)


def train_score(history: RunHistory) -> float | None:
    """Return the main metric on the training split: the saved score if current, or a mean of recent steps."""
    saved = history.status.metrics.get(f"train_{history.status.headline.metric}")
    if saved is not None and history.status.step >= history.step:
        return saved
    if (series := headline_series(history)) is None:
        return None
    recent = history.curve(series, 16, start=history.step * 9 // 10).mean
    with np.errstate(all="ignore"):  # A diverged run's losses may overflow.
        return float(recent.mean()) if len(recent) else None


def validation_metrics(history: RunHistory) -> dict[str, float]:
    """Return the newest validation metrics, preferring those of the whole split to a logged sample."""
    status = history.status
    logged = [entry for entry in history.entries if status.headline.key in entry["metrics"]]
    if status.headline.key in status.metrics and (not logged or status.step >= logged[-1]["step"]):
        return status.metrics
    return dict(logged[-1]["metrics"]) if logged else {}
