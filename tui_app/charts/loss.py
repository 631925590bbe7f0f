"""Loss against steps: one run in detail, or several overlaid."""

import math
from collections.abc import Sequence

import numpy as np
from rich.text import Text

from engine.probes.verdict import train_loss, train_series, validation_metrics
from engine.runs.history import Floats, RunHistory, Unit
from tui_app.charts.canvas import ACCENT, FAINT, GOOD, MUTED, REFERENCE, SERIES, TRAIN, VALIDATION, Canvas
from tui_app.charts.plot import Axis, Plot, round_up, stroke
from tui_app.spikes import without_spikes
from tui_app.text import compact, figure, one_line

Series = list[tuple[float, float]]
# Fine-tuning logs the two parts of its loss as well. Marked points tell them apart without colour.
PARTS = {"task_loss": ("L2 task", "2", GOOD), "lm_loss": ("L1 text", "1", ACCENT)}
SMOOTHING = 3
STRIP_FIGURES = 15  # columns
OVERLAID = {
    "train_loss": "training loss",
    "val_loss": "validation loss",
    "val_bits_per_char": "validation bits per character",
}
RUN_SYMBOLS = "123456789abcdefghijklmnopqrstuvwxyz"


def loss_chart(
    history: RunHistory,
    width: int,
    height: int,
    *,
    previous: RunHistory | None = None,
    log: bool = False,
    smoothing: int = SMOOTHING,
    window: tuple[int, int] | None = None,
    cursor: int | None = None,
) -> Text:
    """`smoothing` is a number of drawn points to average; `window` and `cursor` are in steps."""
    start, end = window or (0, horizon(history))
    curve = history.curve("loss", max(2, width + width // 2), start, end)
    train = _smoothed(curve.steps, curve.mean, smoothing)
    parts = {
        name: _series(history, name, width, smoothing, start, end)
        for name in PARTS
        if name in history.columns
    }
    scores: Series = [(step, loss) for step, loss in history.scores() if start <= step <= end]
    levels = history.levels
    # However far validation climbs above train, it stays on the scale: that is overfitting.
    in_view = [*(() if window else levels.values()), *(loss for _, loss in scores[1:][-1:])]
    is_comparable = previous is not None and previous.status.yardstick == history.status.yardstick
    before = _overlaid(previous, end, width, "val_loss") if previous and is_comparable else []
    in_view += [loss for step, loss in before[1:] if start <= step <= end][-1:]
    shown = [train, scores, *parts.values()]
    y = _loss_axis(shown, in_view, log=log, whole=log or start > 0)
    plot = Plot(width, height, Axis([start, end]), y)

    marks = [(step, one_line(label)) for step, label in history.marks()]
    if history.status.diverged_at is not None:
        marks.append((history.status.diverged_at, "diverged"))
    plot.dots(zip(curve.steps.tolist(), curve.single.tolist(), strict=True), "·", FAINT)
    for level in levels.values():
        plot.level(level, REFERENCE)
    plot.line(before, MUTED)
    for step, _ in marks:
        plot.upright(step, ACCENT)
    if cursor is not None:
        plot.upright(cursor, "bold", "│")
    for name, points in parts.items():
        _, symbol, style = PARTS[name]
        plot.line(points, style)
        mark_line(plot, points, symbol, style, 0.5)
    plot.line(train, TRAIN)
    plot.dots(scores, "●", VALIDATION)
    for step, label in marks:
        plot.name_upright(step, label, ACCENT)
    guess = "class shares" if "class_shares" in history.status.baselines else "uniform guess"
    for name, level in levels.items():
        plot.name_level(level, f"{guess if name == 'guessing' else name} {figure(level, 2)}", REFERENCE)

    at = history.step if cursor is None else cursor
    values = {name: _near(points, at) for name, points in ({"loss": train, "val": scores} | parts).items()}
    if cursor is None:  # the figures that the verdict quotes
        values["task_loss" if parts else "loss"] = train_loss(history)
        values["val"] = validation_metrics(history).get("val_loss")
    legend = [] if cursor is None else [(f"step {cursor:,}", "bold")]
    legend.append((f"⠒⠒ {'L3' if parts else 'train'} {figure(values['loss'])}", TRAIN))
    legend.append((f"● {'val' if parts else 'validation'} {figure(values['val'])}", VALIDATION))
    legend += [
        (f"{PARTS[n][0][: 2 if width < 70 else None]} {figure(values[n], 2)}", PARTS[n][2]) for n in parts
    ]
    if cursor and len(rates := history.curve("lr", 1, cursor - 1, cursor).mean):
        legend.append((f"lr {rates[0]:.3g}", ACCENT))
    if previous and before:
        last = validation_metrics(previous).get("val_loss") if cursor is None else _near(before, at)
        legend.append((f"⠒⠒ last run's val {figure(last)}", MUTED))
    legend.append(("· one batch", MUTED))
    drawn = [*curve.mean.tolist(), *(loss for _, loss in scores)]
    if len(curve.mean) and y.share(max(drawn)) > 1:  # averaging has flattened the peak of what is drawn
        legend.append((f"▲ up to {figure(max(curve.peak, *drawn), 1)}", MUTED))
    plot.legend(legend)
    return plot.text()


def loss_strip(history: RunHistory, width: int, height: int) -> Text:
    """The curve without its axes, and its figures beside it."""
    figures = [
        (f"train {figure(train_loss(history))}", TRAIN),
        (f"● val {figure(validation_metrics(history).get('val_loss'))}", VALIDATION),
        (f"{compact(history.step)} steps", MUTED),
    ]
    canvas, columns = Canvas(width, height), max(1, width - STRIP_FIGURES)
    train = _series(history, train_series(history), columns, SMOOTHING)
    scores = list[tuple[float, float]](history.scores())
    x, y = Axis([0, horizon(history)]), _loss_axis([train, scores], [], log=False, whole=False)
    shares = [min(max(y.share(loss), 0), 1) for _, loss in train]
    for row, characters in enumerate(stroke([x.share(step) for step, _ in train], shares, columns, height)):
        canvas.put(0, row, characters, TRAIN)
    for step, loss in scores:
        if 0 <= (share := y.share(loss)) <= 1:
            column = min(int(x.share(step) * columns), columns - 1)
            canvas.put(column, height - 1 - min(int(share * height), height - 1), "●", VALIDATION)
    for row, (text, style) in enumerate(figures):
        canvas.put(width - len(text), row, text, style)
    return canvas.text()


def score_chart(history: RunHistory, metric: str, width: int, height: int) -> Text:
    """Accuracy or correlation on the validation split, and on train if that was scored too."""
    scores: Series = list(history.scores(metric))
    on_train: Series = list(history.scores(metric.replace("val_", "train_")))
    majority = history.status.baselines.get("majority_accuracy")
    levels = [] if majority is None else [majority]
    y = Axis([*levels, *(score for _, score in (*scores, *on_train))], margin=0.08)
    plot = Plot(width, height, Axis([0, horizon(history)]), y)
    for level in levels:
        plot.level(level, REFERENCE)
    plot.line(on_train, TRAIN)
    plot.line(scores, VALIDATION)
    plot.dots(scores, "●", VALIDATION)
    for level in levels:
        plot.name_level(level, f"commonest label {figure(level, 2)}", REFERENCE)
    name = metric.removeprefix("val_")
    if on_train:
        train, val = (f"{_near(each, history.step) or 0:.0%}" for each in (on_train, scores))
        plot.legend([(f"● right {val}", VALIDATION), (f"train {train}", TRAIN)])
    else:
        plot.legend([(f"● {name} {figure(_near(scores, history.step))}", VALIDATION)])
    return plot.text()


def overlay_chart(
    histories: Sequence[RunHistory | None],
    width: int,
    height: int,
    *,
    validation: bool = True,
    bits: bool = False,
    unit: Unit = "step",
) -> Text:
    """Each run's line carries `run_mark` of its position. None keeps a place for a run yet to start.

    With `bits`, validation is drawn in bits per character, which different tokenizers have in common.
    """
    metric = "train_loss" if not validation else "val_bits_per_char" if bits else "val_loss"
    runs = [history for history in histories if history and history.config.model.learns_by_gradient]
    end = (
        max([horizon(run) if unit == "step" else _spent(run, run.step, unit) for run in runs], default=0) or 1
    )
    lines = [_overlaid(history, end, width, metric, unit) if history else [] for history in histories]
    finals = [line[-1][1] for line in lines if len(line) > 1] or [1]
    far_apart = max(finals) > 3 * min(finals)  # the worst run would flatten the others
    plot = Plot(width, height, Axis([0, end]), _loss_axis(lines, [], log=far_apart, whole=False))
    for index, points in enumerate(lines):
        plot.line(points, run_mark(index)[1])
    for index, (history, points) in enumerate(zip(histories, lines, strict=True)):
        symbol, style = run_mark(index)
        mark_line(plot, points, symbol, style, (index + 1) / (len(lines) + 1))
        if history and history.status.diverged_at is not None:
            plot.name_upright(
                _spent(history, history.status.diverged_at, unit), f"{symbol} diverged", f"bold {style}"
            )
    unknown = [run_mark(histories.index(run))[0] for run in runs if run.step and run.spent([], unit) is None]
    left_out = [(f"{', '.join(unknown)} did not record {unit}", VALIDATION)] * bool(unknown)
    plot.legend([(f"{OVERLAID[metric]} by {unit}", MUTED), *left_out])
    return plot.text()


def _overlaid(history: RunHistory, end: float, width: int, metric: str, unit: Unit = "step") -> Series:
    final = history.status.metrics.get(metric)
    if not history.config.model.learns_by_gradient:  # it takes one step, and its loss is a level to beat
        return [] if final is None else [(0, final), (end, final)]
    points = (
        _series(history, "loss", width // 2, SMOOTHING) if metric == "train_loss" else history.scores(metric)
    )
    spent = history.spent([step for step, _ in points], unit)
    return [] if spent is None else list(zip(spent.tolist(), (loss for _, loss in points), strict=True))


def _spent(history: RunHistory, step: int, unit: Unit) -> float:
    spent = history.spent([step], unit)
    return 0.0 if spent is None else float(spent[0])


def run_mark(index: int) -> tuple[str, str]:
    """The symbol and colour of an overlaid run."""
    return RUN_SYMBOLS[index % len(RUN_SYMBOLS)], SERIES[index % len(SERIES)]


def horizon(history: RunHistory) -> int:
    """The last step on the axis. It grows in jumps, so that the curve holds still in between."""
    last = max(history.step, history.status.diverged_at or 0)
    return max(last, min(history.status.total_steps, int(round_up(max(10, last)))), 1)


def mark_line(plot: Plot, points: Series, symbol: str, style: str, phase: float) -> None:
    """Three times along it and at its end. Lines that coincide still show, if their `phase` differs."""
    if points:
        steps, losses = np.array(points, dtype=np.float64).T
        at = np.append(steps[0] + (np.arange(3) + phase) / 3 * (steps[-1] - steps[0]), steps[-1])
        plot.dots(
            zip(at.tolist(), np.interp(at, steps, losses).tolist(), strict=True), symbol, f"bold {style}"
        )


def _series(
    history: RunHistory, column: str, points: int, smoothing: int, start: int = 0, end: int | None = None
) -> Series:
    curve = history.curve(column, max(2, points), start, end)
    return _smoothed(curve.steps, curve.mean, smoothing)


def _smoothed(steps: Floats, values: Floats, smoothing: int) -> Series:
    """A trailing mean. It narrows towards the start, so that the first steps' spike is not smeared."""
    numbers = values.tolist()
    points = []
    for index, step in enumerate(steps.tolist()):
        near = numbers[index - min(smoothing - 1, index // 4) : index + 1]
        points.append((step, sum(near) / len(near)))
    return points


def _loss_axis(lines: Sequence[Series], levels: list[float], *, log: bool, whole: bool) -> Axis:
    points = [point for line in lines for point in line if math.isfinite(point[1])]
    losses = [loss for _, loss in points] if whole else without_spikes(points)
    return Axis(levels + losses, log=log, margin=0.06)


def _near(points: Series, step: float) -> float | None:
    return min(points, key=lambda point: abs(point[0] - step))[1] if points else None
