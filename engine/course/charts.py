"""An experiment's curves, as few enough points to keep."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from engine.course.lessons import Lesson
from engine.course.results import Chart, Evidence, Line, Points
from engine.events import LrCurve, SweepReport
from engine.runs.folder import RunFolder
from engine.runs.history import RunHistory
from engine.sweeps.compare import BITS
from engine.sweeps.scaling import fit_power_law, points_of
from engine.text import significant

MOST_POINTS = 120


def charts_of(lesson: Lesson, evidence: Evidence) -> Iterator[Chart]:
    outcome = evidence.outcome
    if isinstance(outcome, Path):
        yield from _of_a_run(RunHistory(RunFolder(outcome)))
    elif isinstance(outcome, SweepReport):
        yield _scaling(outcome) if lesson.view == "scaling" else _overlay(outcome)
    elif isinstance(outcome, LrCurve):
        line = Line("loss", _kept(zip(outcome.rates, outcome.losses, strict=True)))
        yield Chart("learning rate", "loss", (line,), log_x=True)
    else:
        yield Chart(
            "step", "loss", (Line("loss", _kept(enumerate(outcome.losses, 1))),), (("floor", outcome.floor),)
        )


def _of_a_run(history: RunHistory) -> Iterator[Chart]:
    curve = history.curve(points=MOST_POINTS)
    train = Line("train", _kept(zip(curve.steps, curve.mean, strict=True)))
    yield Chart(
        "step",
        "loss",
        (train, Line("validation", _kept(history.scores()))),
        tuple(history.levels.items()),
    )
    if history.scores("val_accuracy"):
        splits = {"train": "train_accuracy", "validation": "val_accuracy"}
        yield Chart(
            "step", "accuracy", tuple(Line(name, _kept(history.scores(key))) for name, key in splits.items())
        )


def _overlay(report: SweepReport) -> Chart:
    """Each variant's first seed."""
    in_bits = any(row.ranked_by == BITS for row in report.rows)
    histories = {row.label: RunHistory(RunFolder(row.run_dirs[0])) for row in report.rows if row.run_dirs}
    last, lines, levels = max(each.step for each in histories.values()), [], {}
    for label, history in histories.items():
        scores = history.scores_beside_others(last, BITS if in_bits else "val_loss")
        lines.append(Line(label, _kept(scores)))
        levels = history.levels
    if in_bits:
        return Chart("step", "validation, bits a character", tuple(lines))
    return Chart("step", "validation loss", tuple(lines), tuple(levels.items()))


def _scaling(report: SweepReport) -> Chart:
    points = points_of(report.rows)
    lines = [Line("measured", _kept(points), is_joined=False)]
    if law := fit_power_law(points):
        lines.append(Line(str(law), _kept((size, law.loss(size)) for size, _ in points)))
    return Chart("parameters, N", "validation loss", tuple(lines), log_x=True, log_y=True)


def _kept(points: Iterable[tuple[float, float]]) -> Points:
    finite = [(significant(x, 6), significant(y, 4)) for x, y in points if math.isfinite(y)]
    return tuple(dict.fromkeys([*finite[:: len(finite) // MOST_POINTS + 1], *finite[-1:]]))
