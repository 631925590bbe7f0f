"""What a claim can be about. docs/teaching.md lists these."""

from collections.abc import Callable, Sequence

import numpy as np

from engine.course.formulas import Value
from engine.events import LrCurve, OverfitReport, SweepRow
from engine.probes.verdict import judge
from engine.runs.history import RunHistory
from engine.sweeps.scaling import fit_power_law, points_of

FINAL_SCORES = (
    "train_loss",
    "val_loss",
    "val_accuracy",
    "val_bits_per_char",
    "val_perplexity",
    "val_lm_loss",
)
INSPECTIONS = (
    *("test_loss", "copies", "saturated", "first_saturated", "first_deepest_spread", "vowel_distance"),
    *("induction", "loss_without_induction"),
)
MEMORISED, NOT_UNDERSTOOD = 0.95, 0.3  # accuracies
SUDDEN = 0.15  # of a run's steps


def _final(name: str) -> Callable[[RunHistory], float | None]:
    """A run that diverged has only the scores of an earlier step, which would flatter it."""
    return lambda history: history.status.metrics.get(name) if history.status.status == "finished" else None


def _step_noise(history: RunHistory) -> float:
    return float(history.curve(points=1000, start=history.step * 9 // 10).single.std())


def _sudden_share(history: RunHistory) -> float | None:
    """After the first scores, in which any model learns how common each token is."""
    scores = [score for score in history.scores() if score[0] >= history.step / 10]
    if len(scores) < 3:
        return None
    steps, losses = np.array(scores).T
    later = np.interp(steps + SUDDEN * history.step, steps, losses)
    return float((losses - later).max() / max(losses[0] - losses.min(), 1e-9))


def _memorised_steps(history: RunHistory) -> float:
    scores = [(entry["step"], entry["metrics"]) for entry in history.entries]
    steps = [
        step
        for step, metrics in scores
        if metrics.get("train_accuracy", 0) > MEMORISED and metrics["val_accuracy"] < NOT_UNDERSTOOD
    ]
    return max(steps, default=0) - min(steps, default=0)


def _of_the_model(name: str) -> Callable[[RunHistory], float | None]:
    def measure(history: RunHistory) -> float | None:
        from engine.course import inspections  # only now, since it needs torch

        figure: float | None = getattr(inspections, name)(history.run)
        return figure

    return measure


OF_A_RUN: dict[str, Callable[[RunHistory], Value | None]] = {
    **{name: _final(name) for name in FINAL_SCORES},
    "first_loss": lambda history: next((loss for _, loss in history.scores()), None),
    "best_loss": lambda history: min((loss for _, loss in history.scores()), default=None),
    "guessing": lambda history: history.levels.get("guessing"),
    "bigram": lambda history: history.status.levels.get("bigram"),
    "base": lambda history: history.levels.get("base"),
    "majority": lambda history: history.status.baselines.get("majority_accuracy"),
    "verdict": lambda history: judge(history).name,
    "steps": lambda history: history.step,
    "parameters": lambda history: history.status.parameters,
    "kilobytes": lambda history: history.run.checkpoint_file().stat().st_size / 1000,
    "step_noise": _step_noise,
    "sudden_share": _sudden_share,
    "memorised_steps": _memorised_steps,
    **{name: _of_the_model(name) for name in INSPECTIONS},
}


def _of_the_law(name: str) -> Callable[[Sequence[SweepRow]], float | None]:
    return lambda rows: getattr(fit_power_law(points_of(rows)), name, None)


OF_A_COMPARISON = {name: _of_the_law(name) for name in ("exponent", "r_squared")}
OF_THE_LR_FINDER: dict[str, Callable[[LrCurve], Value | None]] = {
    "suggested_lr": lambda curve: curve.suggested_lr,
    "first_loss": lambda curve: curve.losses[0] if curve.losses else None,
    "best_loss": lambda curve: min(curve.losses, default=None),
    "last_loss": lambda curve: curve.losses[-1] if curve.losses else None,
}
OF_THE_OVERFIT_CHECK: dict[str, Callable[[OverfitReport], Value | None]] = {
    "last_loss": lambda report: report.loss,
    "floor": lambda report: report.floor,
}
