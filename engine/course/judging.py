"""Run a lesson's experiment, and check its claims and its goal against the results."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import cache
from pathlib import Path
from statistics import fmean

from engine.config import Config
from engine.config.fields import show
from engine.course.lessons import Claim, Lesson
from engine.course.measures import (
    OF_A_COMPARISON,
    OF_A_RUN,
    OF_THE_LR_FINDER,
    OF_THE_OVERFIT_CHECK,
    Term,
    Value,
)
from engine.course.results import Chart, ClaimResult, Evidence, Line, Outcome, Points, Result
from engine.events import LrCurve, OverfitReport, SweepReport, Working
from engine.job import Job
from engine.runs.continuing import is_incidental
from engine.runs.folder import RunFolder, reserve_folder
from engine.runs.history import RunHistory
from engine.sweeps.compare import BITS, fit_power_law, points_of
from engine.sweeps.identity import filled_in_settings
from engine.text import significant

MOST_POINTS = 120
Measure = Callable[[Term], Value | None]
FREE_TO_CHANGE = ("seed", "model.version")  # With other values of these, it is still the same experiment.


def run_experiment(lesson: Lesson, config: Config, root: Path) -> Job[Outcome]:
    """Run a lesson's experiment, with any runs under `root`. Only this function needs torch."""
    from engine.experiment.opening import open_session
    from engine.probes.lr_finder import find_lr
    from engine.probes.overfit import check_overfit
    from engine.sweeps.run import sweep

    if lesson.kind == "comparison":
        return (yield from sweep(config, lesson.name, lesson.variants, lesson.seeds, root))
    if lesson.kind == "lr":
        return (yield from find_lr(config))
    if lesson.kind == "overfit":
        return (yield from check_overfit(config))
    run = RunFolder.create(config, reserve_folder(lesson.name, root))
    with closing((yield from open_session(run))) as session:
        yield from session.train()
    return run.path


def charts_of(lesson: Lesson, evidence: Evidence) -> Iterator[Chart]:
    outcome = evidence.outcome
    if isinstance(outcome, Path):
        yield from _run_charts(RunHistory(RunFolder(outcome)))
    elif isinstance(outcome, SweepReport):
        yield _scaling(outcome) if lesson.view == "scaling" else _overlay(outcome)
    elif isinstance(outcome, LrCurve):
        line = Line("loss", _thinned(zip(outcome.rates, outcome.losses, strict=True)))
        yield Chart("learning rate", "loss", (line,), log_x=True)
    else:
        line = Line("loss", _thinned(enumerate(outcome.losses, 1)))
        yield Chart("step", "loss", (line,), (("floor", outcome.floor),))


def _run_charts(history: RunHistory) -> Iterator[Chart]:
    metric = history.status.headline.metric
    lines = [Line("validation", _thinned(history.scores()))]
    if metric in history.columns:
        curve = history.curve(metric, MOST_POINTS)
        lines.insert(0, Line("train", _thinned(zip(curve.steps, curve.mean, strict=True))))
    # `levels` holds the baseline scores, such as the bigram's, which are drawn as horizontal lines.
    yield Chart("step", metric, tuple(lines), tuple(history.levels.items()))
    if metric != "accuracy" and history.scores("val_accuracy"):
        splits = {"train": "train_accuracy", "validation": "val_accuracy"}
        lines = [Line(name, _thinned(history.scores(key))) for name, key in splits.items()]
        yield Chart("step", "accuracy", tuple(lines))


def _overlay(report: SweepReport) -> Chart:
    """Chart the validation curve of each variant's first seed."""
    in_bits = any(row.ranked_by == BITS for row in report.rows)
    metric = next((row.headline for row in report.rows if row.finished), "loss")
    histories = {row.label: RunHistory(RunFolder(row.run_dirs[0])) for row in report.rows if row.run_dirs}
    last = max(each.step for each in histories.values())
    lines, levels = [], {}
    for label, history in histories.items():
        if history.status.headline.metric != metric:
            continue
        scores = history.scores_beside_others(last, BITS if in_bits else None)
        lines.append(Line(label, _thinned(scores)))
        levels = history.levels
    if in_bits:
        return Chart("step", "validation bits per character", tuple(lines))
    return Chart("step", f"validation {metric}", tuple(lines), tuple(levels.items()))


def _scaling(report: SweepReport) -> Chart:
    points = points_of(report.rows)
    lines = [Line("measured", _thinned(points), is_joined=False)]
    if law := fit_power_law(points):
        lines.append(Line(str(law), _thinned((size, law.loss(size)) for size, _ in points)))
    return Chart("parameters, N", "validation loss", tuple(lines), log_x=True, log_y=True)


def _thinned(points: Iterable[tuple[float, float]]) -> Points:
    finite = [(significant(x, 6), significant(y, 4)) for x, y in points if math.isfinite(y)]
    return tuple(dict.fromkeys([*finite[:: len(finite) // MOST_POINTS + 1], *finite[-1:]]))


def judge_lesson(lesson: Lesson, evidence: Evidence) -> Job[Result]:
    outcome, changed = evidence.outcome, changed_settings(lesson.config(), evidence.config)
    measure = cache(lambda term: _measure(term, evidence))
    claims: list[ClaimResult] | None = None
    if _is_the_lessons_experiment(lesson, evidence):
        claims = []
        for claim in lesson.claims:
            yield Working("checking the claims")
            claims.append(_check_claim(lesson, claim, measure))
    goal = _check_claim(lesson, lesson.goal, measure) if lesson.goal and isinstance(outcome, Path) else None
    if goal and (other := [key for key in changed if key.startswith(("data.", "finetune.base"))]):
        goal = ClaimResult(goal.text, False, f"it does not count with another {other[0]}")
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


def _is_the_lessons_experiment(lesson: Lesson, evidence: Evidence) -> bool:
    outcome = evidence.outcome
    if isinstance(outcome, SweepReport):
        return tuple((row.label, row.settings) for row in outcome.rows) == lesson.variants
    return lesson.kind == {LrCurve: "lr", OverfitReport: "overfit"}.get(type(outcome), "run")


def changed_settings(own: Config, used: Config) -> dict[str, str]:
    """Return the settings that differ from the lesson's own. A path is shown as just its file name."""
    values = own.differences(used) | {key: v for change in used.changes for key, v in change.values.items()}
    ignored = {*FREE_TO_CHANGE, *filled_in_settings(own)}
    return {
        key: _shown(value)
        for key, value in values.items()
        if key not in ignored and used.uses(key) and (key.startswith("data.") or not is_incidental(key, own))
    }


def _shown(value: object) -> str:
    is_path = isinstance(value, str) and Path(value).is_absolute()
    return Path(str(value)).name if is_path else show(value) or "unset"


def _check_claim(lesson: Lesson, claim: Claim, measure: Measure) -> ClaimResult:
    formula = lesson.formula(claim)
    found = {term: measure(term) for term in formula.terms}
    known = {term: value for term, value in found.items() if value is not None}
    return ClaimResult(claim.text, known == found and formula.holds(known), _figures(found))


def _measure(term: Term, evidence: Evidence) -> Value | None:
    """Compute one measure, averaged over the seeds. A text measure is "mixed" if the seeds disagree."""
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
    if numbers:
        return fmean(numbers)
    return values[0] if len(set(values)) == 1 else "mixed"


def _figures(values: dict[Term, Value | None]) -> str:
    by_measure: dict[str, list[str]] = {}
    for term, value in values.items():
        variant = f" ({term.variant})" if term.variant else ""
        by_measure.setdefault(term.measure, []).append(_formatted(value) + variant)
    return "; ".join(f"{measure} {', '.join(figures)}" for measure, figures in by_measure.items())


def _formatted(value: Value | None) -> str:
    if value is None or isinstance(value, str):
        return value or "unknown"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.4g}" if abs(value) >= 1 else f"{value:.3g}"
