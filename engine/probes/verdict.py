"""One plain reading of a run's curves. The chart's legend quotes the same figures."""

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
FEWEST_STEPS = 8  # before any trend is reported
PAST_BEST = 0.1  # how far a metric must fall back from its best, as a share of its range over the run
STRONG_DECAY = 0.5
SOLVED = 0.98  # of the answers
LEAST_FALL = 0.002  # as a share of the loss; any less is a plateau
SMALL_UPDATE = 1e-4  # as a share of a matrix's size; a good rate moves it by about a thousandth a step
SUDDEN_DROP = 3  # the rate at one step over that at the next
WAIT_FOR_DECAY = "Keep training: the schedule will lower the rate, and the loss usually falls with it."


@dataclass(frozen=True)
class Verdict:
    name: Name
    sentence: str
    advice: str


def judge(history: RunHistory) -> Verdict:
    """Where a setting is known to hold the run back, the usual advice would send one the wrong way."""
    status, config = history.status, history.config.at(history.step)
    if status.status == "diverged":
        cause = "The loss blew up" if status.headline.metric == "loss" else "Training diverged"
        sentence = f"{cause} at step {status.diverged_at or 0:,}. Step {status.step:,} is saved."
        return Verdict("diverged", sentence, "Lower train.lr; the lr finder shows how far.")
    if not history.scores():
        return Verdict("waiting", "Nothing has been scored yet.", "Start the run.")
    if status.headline.metric != "loss" or "uniform" not in status.baselines:
        return _by_headline(history)
    verdict = _by_loss(history)
    if config.data.kind == "pairs" and verdict.name != "waiting":
        verdict = _by_answers(history, verdict)
    cause = config.model.handicap(config.train.steps)
    if config.train.label_smoothing and config.uses("train.label_smoothing"):
        cause = cause or "train.label_smoothing trades some of this loss for less confidence."
    if config.model.context == 1 and config.model.learns_by_gradient and history.status.status == "finished":
        cause = cause or "With one token of context, the best that it can do is what counting pairs does."
    return replace(verdict, advice=cause) if cause and verdict.name in ("learning", "plateau") else verdict


def _by_headline(history: RunHistory) -> Verdict:
    """Judge a run by the trend of its headline metric alone, whatever that metric measures."""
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
    """Where answers follow a rule, the loss is a poor guide.

    Near zero it jumps about harmlessly. And weight decay can wear memorised answers away until only the rule
    is left, which is called grokking.
    """
    metrics, train = validation_metrics(history), train_loss(history)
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
    guessing, first, val = history.levels["guessing"], scores[0][1], metrics["val_loss"]
    validation = _with_overlap(val, status.metrics.get("val_overlap", metrics.get("val_overlap")))
    standing = _one_answer(validation, metrics, guessing) or _standing(validation, val, history)
    if not history.config.model.learns_by_gradient:
        if val - (counted := status.metrics.get("train_loss", val)) > 0.2 * status.baselines["uniform"]:
            sentence = f"{standing} Train is far lower, at {counted:.2f}: most contexts were seen too rarely."
            return Verdict("overfitting", sentence, "Try a shorter context, or more data.")
        return Verdict(
            "plateau", f"{standing} Counting is done in one step.", "A network can learn what no count shows."
        )
    too_early = len(scores) < 2 or history.step < FEWEST_STEPS
    if "val_one_answer" in metrics and not too_early:
        return Verdict("one-answer", standing, "Try more steps, another train.lr, or more of the rarer rows.")

    scale = status.baselines["uniform"]  # of the losses on this data; it grows with the vocabulary
    dropped = _last_drop_in_rate(history)
    fall, zigzag = _recent_movement(scores, dropped)
    shaking = zigzag > 0.03 or zigzag > max(0.004, 2 * fall)
    if first > 2 * scale and guessing < val <= first and not shaking:
        return Verdict(
            "overconfident",
            f"It began at {first:.1f}, where guessing gives {guessing:.2f}: sure of itself, and wrong.",
            'These steps only shrink the weights. model.init = "scaled" skips them.',
        )
    if too_early:
        return Verdict("waiting", f"{standing} It is too early to say more.", "Keep training.")
    if dropped >= scores[-1][0]:
        return Verdict(
            "waiting", f"{standing} The rate has been cut since.", "The next score will show the effect."
        )

    train = train_loss(history)
    best_step, best = min(scores, key=lambda score: score[1])
    turned = scores[-1][1] > best + 0.02 * scale
    stalled = scores[-1][1] > best and fall < LEAST_FALL
    if train is not None and train < guessing and val - train > (0.05 if turned else 0.12) * scale:
        # A gap alone is no harm while validation falls, and validation may simply be the harder text.
        if (turned or stalled) and not shaking:
            since = f" It was best at step {best_step:,}." if turned else ""
            return Verdict(
                "overfitting",
                f"Train is at {train:.2f} but validation at {validation}: it is memorising.{since}",
                "Try more data, fewer steps, a smaller model, dropout or weight decay.",
            )
        standing += f" Train is far lower, at {train:.2f}."
    settings = history.config.at(history.step).train
    will_decay = lr_share(settings, settings.steps) < lr_share(settings, history.step) / 2
    if shaking or (val > max(first, guessing) * 1.02 and history.step >= 50):
        return Verdict(
            "oscillating",
            f"The loss jumps about instead of settling. {standing}",
            WAIT_FOR_DECAY
            if will_decay and val < guessing
            else "Lower train.lr, let it decay, or use a larger batch.",
        )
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
    """Whether it has yet to beat its base, or else the bigram, or else to do clearly better than guessing."""
    levels = history.levels
    if "base" in levels:  # that was scored on the fixed sample, while `val` may be of the whole split
        return max(val, history.scores()[-1][1]) > levels["base"] - 0.005
    return val > levels.get("bigram", 0.95 * levels["guessing"])


def _with_overlap(val: float, overlap: float | None) -> str:
    """The validation loss as it is quoted. Text that was trained on flatters it."""
    if not overlap:
        return f"{val:.2f}"
    share = f"{overlap:.0%}" if overlap >= 0.01 else "under 1%"
    return f"{val:.2f} (flattered: {share} of it is also in train)"


def _one_answer(validation: str, metrics: dict[str, float], guessing: float) -> str | None:
    """Such a model has learned at most the class shares, however its loss compares with theirs."""
    if "val_one_answer" not in metrics:
        return None
    return (
        f"It gives one answer, the same for every row, so its {metrics['val_accuracy']:.0%} accuracy is "
        f"only that answer's share. Validation is {validation}; guessing gives {guessing:.2f}."
    )


def _standing(validation: str, val: float, history: RunHistory) -> str:
    levels = history.levels
    if "base" in levels:
        comparison = "is no better than" if _is_behind(val, history) else "beats"
        return f"Validation {validation} {comparison} its base's {levels['base']:.2f}."
    guessing, bigram = levels["guessing"], levels.get("bigram")
    if bigram is not None and abs(val - bigram) < 0.005:
        return f"Validation {validation} is what counting pairs gives; guessing gives {guessing:.2f}."
    if bigram is not None and val < min(bigram, guessing):
        return f"Validation {validation} beats the bigram's {bigram:.2f}."
    if val < guessing - 0.005:
        but = "" if bigram is None else f", but not the bigram's {bigram:.2f}"
        return f"Validation {validation} beats guessing ({guessing:.2f}){but}."
    return f"Validation {validation} is no better than guessing ({guessing:.2f})."


def _last_drop_in_rate(history: RunHistory) -> int:
    """The step at which the rate was last cut. Any zigzag before it came from a rate that is gone."""
    config = history.config

    def rate(step: int) -> float:
        return learning_rate(config.at(step).train, step)

    turns = [config.at(history.step).train.decay_step, *(change.step for change in config.changes)]
    drops = (step for step in turns if 0 < step <= history.step and rate(step - 1) > SUDDEN_DROP * rate(step))
    return max(drops, default=0)


def _recent_movement(scores: list[tuple[int, float]], calm_since: int) -> tuple[float, float]:
    """Over the latter half of the run, as shares of the loss: how far it fell, and its zigzag per score.

    The validation sample is fixed, so a zigzag comes from the weights and not from the batches.
    """
    recent = [loss for step, loss in scores if step >= scores[-1][0] / 2]
    losses = np.array(recent if len(recent) > 1 else [loss for _, loss in scores[-2:]])
    half = len(losses) // 2
    moves = np.diff([loss for step, loss in scores if step >= max(calm_since, scores[-1][0] / 2)])
    if not half:
        return 0.0, 0.0
    zigzag = min(moves.clip(min=0).sum(), -moves.clip(max=0).sum()) / len(moves) if len(moves) > 2 else 0
    size = max(abs(losses.mean()), 0.1)
    return float((losses[:half].mean() - losses[-half:].mean()) / size), float(zigzag / size)


def train_series(history: RunHistory) -> str:
    """Return the name of the logged loss that measures the same thing as the validation loss."""
    return "task_loss" if "task_loss" in history.columns else "loss"


def headline_series(history: RunHistory) -> str | None:
    """Return the name under which each step logs the headline metric, or None if it is not logged."""
    metric = history.status.headline.metric
    if metric == "loss":
        return train_series(history)
    return metric if metric in history.columns else None


def train_loss(history: RunHistory) -> float | None:
    return _latest_on_train(history, "train_loss", train_series(history))


def train_score(history: RunHistory) -> float | None:
    return _latest_on_train(history, f"train_{history.status.headline.metric}", headline_series(history))


def _latest_on_train(history: RunHistory, key: str, series: str | None) -> float | None:
    """Return the saved score if it is up to date, or else the mean over the last tenth of the steps."""
    status = history.status
    if status.step >= history.step and key in status.metrics:
        return status.metrics[key]
    if series is None:
        return None
    recent = history.curve(series, 16, start=history.step * 9 // 10).mean
    with np.errstate(all="ignore"):  # A diverged run's losses may overflow.
        return float(recent.mean()) if len(recent) else None


def validation_metrics(history: RunHistory) -> dict[str, float]:
    """The newest. The saved ones are of the whole split, so they outrank a logged sample of the same step."""
    status = history.status
    logged = [entry for entry in history.entries if status.headline.key in entry["metrics"]]
    if status.headline.key in status.metrics and (not logged or status.step >= logged[-1]["step"]):
        return status.metrics
    return dict(logged[-1]["metrics"]) if logged else {}
