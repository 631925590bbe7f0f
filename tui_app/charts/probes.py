"""Charts for the learning-rate finder, the check that a model can overfit one batch, and scaling laws."""

from collections.abc import Sequence

from rich.text import Text

from engine.events import LrCurve, OverfitReport
from engine.sweeps.compare import Point, fit_power_law
from tui_app.charts.canvas import GOOD, REFERENCE, TRAIN, VALIDATION
from tui_app.charts.plot import Axis, Plot, Points, round_up
from tui_app.spikes import lr_finder_ceiling
from tui_app.text import figure


def lr_chart(curve: LrCurve, width: int, height: int, *, span: tuple[float, float] | None = None) -> Text:
    """Plot loss against learning rate. `span` fixes the x axis, so that a growing curve is not rescaled."""
    ceiling = lr_finder_ceiling(curve.losses or [0.0])
    losses = [min(loss, ceiling) for loss in curve.losses]
    plot = Plot(width, height, Axis(span or curve.rates, log=True), Axis(losses, margin=0.05))
    if curve.suggested_lr is not None:
        plot.upright(curve.suggested_lr, GOOD)
    plot.line(_thinned(list(zip(curve.rates, curve.losses, strict=True)), width), TRAIN)
    if curve.suggested_lr is not None:
        plot.name_upright(curve.suggested_lr, f" suggested {curve.suggested_lr:.3g} ", f"bold {GOOD}")
    plot.legend([("⠒⠒ loss by learning rate", TRAIN)])
    return plot.text()


def overfit_chart(report: OverfitReport, width: int, height: int) -> Text:
    steps = len(report.losses)
    points = list(_thinned(list(enumerate(report.losses, 1)), width))
    x = Axis([0, round_up(max(10, steps)) if report.passed is None else steps])
    plot = Plot(width, height, x, Axis([0, report.floor, *(loss for _, loss in points)]))
    plot.level(report.floor, REFERENCE)
    plot.line(points, TRAIN)
    plot.name_level(report.floor, f"floor {figure(report.floor)}", REFERENCE)
    plot.legend([(f"⠒⠒ loss {figure(report.losses[-1] if steps else None)} after {steps:,} steps", TRAIN)])
    return plot.text()


def scaling_chart(points: Sequence[Point], width: int, height: int) -> Text:
    law = fit_power_law(points)
    fitted = [(size, law.loss(size)) for size, _ in points] if law else []
    x, y = (Axis([point[n] for point in (*points, *fitted)], log=True, margin=0.06) for n in (0, 1))
    plot = Plot(width, height, x, y)
    plot.line(fitted, TRAIN)
    plot.dots(points, "●", VALIDATION)
    about = f"⠒⠒ {law}" if law else "a power law needs three model sizes"
    plot.legend([("● loss by parameters, N", VALIDATION), (about, TRAIN)])
    return plot.text()


def _thinned(points: list[tuple[float, float]], width: int) -> Points:
    return points[:: max(1, len(points) // max(1, width))] + points[-1:]
