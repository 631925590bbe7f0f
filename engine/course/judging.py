"""Ticking a lesson's claims, and its goal, against what really happened."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from statistics import fmean

from engine.config import Config
from engine.config.fields import show
from engine.course.charts import charts_of
from engine.course.formulas import Term, Value
from engine.course.lessons import Claim, Lesson
from engine.course.measures import OF_A_COMPARISON, OF_A_RUN, OF_THE_LR_FINDER, OF_THE_OVERFIT_CHECK
from engine.course.results import Evidence, Result, Tick
from engine.events import LrCurve, OverfitReport, SweepReport, Working
from engine.job import Job
from engine.runs.continuing import is_incidental
from engine.runs.folder import RunFolder
from engine.runs.history import RunHistory
from engine.sweeps.identity import settled_on_opening

Measure = Callable[[Term], Value | None]
FREE = ("seed", "model.version")  # a claim is about any seed, and an exercise about any right answer


def judge_lesson(lesson: Lesson, evidence: Evidence) -> Job[Result]:
    outcome, changed = evidence.outcome, changed_settings(lesson.config(), evidence.config)
    measure = cache(lambda term: _measure(term, evidence))
    claims: list[Tick] | None = None
    if _is_the_lessons(lesson, evidence):
        claims = []
        for claim in lesson.claims:
            yield Working("checking the claims")
            claims.append(_tick(lesson, claim, measure))
    goal = _tick(lesson, lesson.goal, measure) if lesson.goal and isinstance(outcome, Path) else None
    if goal and (other := [key for key in changed if key.startswith(("data.", "finetune.base"))]):
        goal = Tick(goal.text, False, f"it does not count with another {other[0]}")
    config = evidence.config
    is_solved = (
        lesson.exercise
        and config.uses("model.exercise")
        and not changed.keys() & {"model.exercise", "model.checks"}
    )
    return Result(
        None if claims is None else tuple(claims),
        goal,
        tuple(f"{key} = {value}" for key, value in changed.items()),
        tuple(charts_of(lesson, evidence)),
        config.get("model.code") if is_solved else "",
    )


def _is_the_lessons(lesson: Lesson, evidence: Evidence) -> bool:
    outcome = evidence.outcome
    if isinstance(outcome, SweepReport):
        return tuple((row.label, row.settings) for row in outcome.rows) == lesson.variants
    return lesson.kind == {LrCurve: "lr", OverfitReport: "overfit"}.get(type(outcome), "run")


def changed_settings(own: Config, used: Config) -> dict[str, str]:
    """By key, with no more of a path than its file's name."""
    values = own.differences(used) | {key: v for change in used.changes for key, v in change.values.items()}
    ignored = {*FREE, *settled_on_opening(own)}
    return {
        key: Path(value).name
        if isinstance(value, str) and Path(value).is_absolute()
        else show(value) or "unset"
        for key, value in values.items()
        if key not in ignored and used.uses(key) and (key.startswith("data.") or not is_incidental(key, own))
    }


def _tick(lesson: Lesson, claim: Claim, measure: Measure) -> Tick:
    formula = lesson.formula(claim)
    found = {term: measure(term) for term in formula.terms}
    known = {term: value for term, value in found.items() if value is not None}
    return Tick(claim.text, known == found and formula.holds(known), _figures(found))


def _measure(term: Term, evidence: Evidence) -> Value | None:
    """Of several seeds: their mean, or the word that they all agree on."""
    outcome = evidence.outcome
    if isinstance(outcome, LrCurve):
        return OF_THE_LR_FINDER[term.measure](outcome)
    if isinstance(outcome, OverfitReport):
        return OF_THE_OVERFIT_CHECK[term.measure](outcome)
    if isinstance(outcome, Path):
        runs: tuple[Path, ...] = (outcome,)
    elif term.measure in OF_A_COMPARISON:
        return OF_A_COMPARISON[term.measure](outcome.rows)
    else:
        runs = next(row for row in outcome.rows if term.variant in (row.label, None)).run_dirs
    values = [OF_A_RUN[term.measure](RunHistory(RunFolder(run))) for run in runs]
    if not values or None in values:
        return None
    numbers = [value for value in values if isinstance(value, int | float)]
    return fmean(numbers) if numbers else values[0] if len(set(values)) == 1 else "mixed"


def _figures(values: dict[Term, Value | None]) -> str:
    """val_loss 2.45 (counts), 2.06 (MLP); bigram 2.45"""
    by_measure: dict[str, list[str]] = {}
    for term, value in values.items():
        by_measure.setdefault(term.measure, []).append(
            _spelled(value) + f" ({term.variant})" * bool(term.variant)
        )
    return "; ".join(f"{measure} {', '.join(figures)}" for measure, figures in by_measure.items())


def _spelled(value: Value | None) -> str:
    if value is None or isinstance(value, str):
        return value or "unknown"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.4g}" if abs(value) >= 1 else f"{value:.3g}"
