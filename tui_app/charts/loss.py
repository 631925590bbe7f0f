"""Training curves, for one run in detail or for several overlaid. They show the task's main metric."""

import math
from collections.abc import Sequence
from itertools import cycle

import numpy as np
from rich.text import Text

from engine.probes.verdict import headline_series, train_score, validation_metrics
from engine.runs.history import RunHistory, Unit
from engine.runs.status import Headline
from tui_app.charts.canvas import (
    ACCENT,
    BAD,
    FAINT,
    GOOD,
    MUTED,
    REFERENCE,
    SERIES,
    TRAIN,
    VALIDATION,
    Canvas,
)
from tui_app.charts.plot import Axis, Plot, round_up, stroke
from tui_app.spikes import without_spikes
from tui_app.text import compact, figure, one_line

Series = list[tuple[float, float]]
# The GPT-1 paper calls the fine-tuning loss L3, and its two terms L2 and L1. Each has a label and a symbol.
LOSS_TERMS = {"task_loss": ("L2 task", "2"), "lm_loss": ("L1 text", "1")}
OTHER_STYLES = (GOOD, ACCENT, BAD)
SMOOTHING = 3
STRIP_FIGURES = 15  # The numbers beside the small curve take this many columns.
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
    """Draw the main (headline) metric on train and validation, with baselines and any other logged series.

    `smoothing` is how many drawn points are averaged. `window` (a zoomed range) and `cursor` are in steps.
    """
    headline = history.status.headline
    start, end = window or (0, horizon(history))
    train = _train_line(history, headline.metric, width + width // 2, smoothing, start, end)
    names = [name for name in history.status.series if name != headline.metric]
    others = {name: _train_line(history, name, width, smoothing, start, end) for name in names}
    # The terms of the loss share its axis. Any other series may be in other units, so it gets its own scale.
    terms = [name for name in names if name in LOSS_TERMS and headline.metric == "loss"]
    scores: Series = [(step, score) for step, score in history.scores() if start <= step <= end]
    levels = history.levels  # the baseline scores by name, each drawn as a horizontal line
    # The last validation score always stays on the scale, so that overfitting can be seen.
    in_view = [*(() if window else levels.values()), *(loss for _, loss in scores[1:][-1:])]
    # A run's `yardstick` is set when it starts, and is equal between runs whose scores can be compared.
    is_comparable = previous is not None and previous.status.yardstick == history.status.yardstick
    before = _run_line(previous, end, width, headline.key) if previous and is_comparable else []
    in_view += [loss for step, loss in before[1:] if start <= step <= end][-1:]
    shown = [train, scores, *(others[name] for name in terms)]
    y = _y_axis(shown, in_view, log=log, keep_spikes=log or start > 0 or headline.higher_is_better)
    plot = Plot(width, height, Axis([start, end]), y)

    marks = [(step, one_line(label)) for step, label in history.marks()]
    if history.status.diverged_at is not None:
        marks.append((history.status.diverged_at, "diverged"))
    batches = None
    if headline.metric in history.columns:
        batches = history.curve(headline.metric, max(2, width + width // 2), start, end)
        plot.dots(zip(batches.steps.tolist(), batches.single.tolist(), strict=True), "·", FAINT)
    for level in levels.values():
        plot.level(level, REFERENCE)
    plot.line(before, MUTED)
    for step, _ in marks:
        plot.upright(step, ACCENT)
    if cursor is not None:
        plot.upright(cursor, "bold", "│")
    styles = dict(zip(names, cycle(OTHER_STYLES)))
    for name, points in others.items():
        plot.y = y if name in terms else Axis([value for _, value in points], margin=0.06)
        plot.line(points, styles[name])
        mark_line(plot, points, LOSS_TERMS[name][1] if name in terms else name[0].upper(), styles[name], 0.5)
    plot.y = y
    plot.line(train, TRAIN)
    plot.dots(scores, "●", VALIDATION)
    for step, label in marks:
        plot.name_upright(step, label, ACCENT)
    guess = "class shares" if "class_shares" in history.status.baselines else "uniform guess"
    for name, level in levels.items():
        plot.name_level(level, f"{guess if name == 'guessing' else name} {figure(level, 2)}", REFERENCE)

    at = history.step if cursor is None else cursor
    values = {name: _value_near(points, at) for name, points in ({headline.metric: train} | others).items()}
    val_value = _value_near(scores, at)
    if cursor is None:  # Show the same figures as the run's written diagnosis (engine/probes/verdict.py).
        values[headline_series(history) or headline.metric] = train_score(history)
        val_value = validation_metrics(history).get(headline.key)
    train_name, val_name = ("L3", "val") if terms else ("train", "validation")
    if headline.metric != "loss":
        val_name = f"val {headline.metric}"
    legend = [] if cursor is None else [(f"step {cursor:,}", "bold")]
    legend.append((f"⠒⠒ {train_name} {figure(values[headline.metric])}", TRAIN))
    legend.append((f"● {val_name} {figure(val_value)}", VALIDATION))
    for name in names:
        label = LOSS_TERMS[name][0] if name in terms else f"{name[0].upper()} {name} (own scale)"
        if name in terms and width < 70:
            label = label.split()[0]
        legend.append((f"{label} {figure(values[name], 2)}", styles[name]))
    if cursor and len(rates := history.curve("lr", 1, cursor - 1, cursor).mean):
        legend.append((f"lr {rates[0]:.3g}", ACCENT))
    if previous and before:
        last = validation_metrics(previous).get(headline.key) if cursor is None else _value_near(before, at)
        legend.append((f"⠒⠒ last run's val {figure(last)}", MUTED))
    if batches:
        legend.append(("· one batch", MUTED))
        drawn = [*batches.mean.tolist(), *(score for _, score in scores)]
        if len(batches.mean) and y.share(max(drawn)) > 1:  # A single batch peaks higher than any average.
            legend.append((f"▲ up to {figure(max(batches.peak, *drawn), 1)}", MUTED))
    plot.legend(legend)
    return plot.text()


def loss_strip(history: RunHistory, width: int, height: int) -> Text:
    """Draw a small curve without axes, with its latest figures beside it."""
    headline = history.status.headline
    figures = [
        (f"train {figure(train_score(history))}", TRAIN),
        (f"● val {figure(validation_metrics(history).get(headline.key))}", VALIDATION),
        (f"{compact(history.step)} steps", MUTED),
    ]
    canvas, columns = Canvas(width, height), max(1, width - STRIP_FIGURES)
    train = _train_line(history, headline_series(history) or headline.metric, columns, SMOOTHING)
    scores = list[tuple[float, float]](history.scores())
    x = Axis([0, horizon(history)])
    y = _y_axis([train, scores], [], log=False, keep_spikes=headline.higher_is_better)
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
    """Plot accuracy or correlation on validation, and on train if that was scored too."""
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
        train, val = (f"{_value_near(each, history.step) or 0:.0%}" for each in (on_train, scores))
        plot.legend([(f"● right {val}", VALIDATION), (f"train {train}", TRAIN)])
    else:
        plot.legend([(f"● {name} {figure(_value_near(scores, history.step))}", VALIDATION)])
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
    """Overlay several runs. `histories[i]` is marked with `run_mark(i)`, and is None if it has not started.

    With `bits`, validation is drawn in bits per character, which can be compared across tokenizers.
    """
    started = [history.status for history in histories if history and history.status.yardstick]
    headline = started[0].headline if started else Headline()
    if not validation:
        metric, title = f"train_{headline.metric}", f"training {headline.metric}"
    elif bits:
        metric, title = "val_bits_per_char", "validation bits per character"
    else:
        metric, title = headline.key, f"validation {headline.metric}"
    runs = [history for history in histories if history and history.config.model.learns_by_gradient]
    ends = [horizon(run) if unit == "step" else _step_in_unit(run, run.step, unit) for run in runs]
    end = max(ends, default=0) or 1
    lines = [_run_line(history, end, width, metric, unit) if history else [] for history in histories]
    finals = [line[-1][1] for line in lines if len(line) > 1] or [1]
    # On a linear scale, a run with a far higher loss would flatten the others.
    log = headline.metric == "loss" and max(finals) > 3 * min(finals)
    plot = Plot(
        width, height, Axis([0, end]), _y_axis(lines, [], log=log, keep_spikes=headline.higher_is_better)
    )
    for index, points in enumerate(lines):
        plot.line(points, run_mark(index)[1])
    for index, (history, points) in enumerate(zip(histories, lines, strict=True)):
        symbol, style = run_mark(index)
        mark_line(plot, points, symbol, style, (index + 1) / (len(lines) + 1))
        if history and history.status.diverged_at is not None:
            diverged_at = _step_in_unit(history, history.status.diverged_at, unit)
            plot.name_upright(diverged_at, f"{symbol} diverged", f"bold {style}")
    unknown = [run_mark(histories.index(run))[0] for run in runs if run.step and run.spent([], unit) is None]
    legend = [(f"{title} by {unit}", MUTED)]
    if unknown:
        legend.append((f"{', '.join(unknown)} did not record {unit}", VALIDATION))
    plot.legend(legend)
    return plot.text()


def _run_line(history: RunHistory, end: float, width: int, metric: str, unit: Unit = "step") -> Series:
    final = history.status.metrics.get(metric)
    if not history.config.model.learns_by_gradient:  # A count-based model is drawn as a horizontal line.
        return [] if final is None else [(0, final), (end, final)]
    if metric.startswith("train_"):
        points = _train_line(history, metric.removeprefix("train_"), width // 2, SMOOTHING)
    else:
        points = list(history.scores(metric))
    spent = history.spent([step for step, _ in points], unit)
    return [] if spent is None else list(zip(spent.tolist(), (loss for _, loss in points), strict=True))


def _step_in_unit(history: RunHistory, step: int, unit: Unit) -> float:
    spent = history.spent([step], unit)
    return 0.0 if spent is None else float(spent[0])


def run_mark(index: int) -> tuple[str, str]:
    """Return the symbol and colour of an overlaid run."""
    return RUN_SYMBOLS[index % len(RUN_SYMBOLS)], SERIES[index % len(SERIES)]


def horizon(history: RunHistory) -> int:
    """Return the last step on the x axis. It grows in jumps, so that a live chart is rarely rescaled."""
    last = max(history.step, history.status.diverged_at or 0)
    return max(last, min(history.status.total_steps, int(round_up(max(10, last)))), 1)


def mark_line(plot: Plot, points: Series, symbol: str, style: str, phase: float) -> None:
    """Mark a line at three points and at its end. `phase` shifts the marks, so overlapping lines show."""
    if points:
        steps, losses = np.array(points, dtype=np.float64).T
        at = np.append(steps[0] + (np.arange(3) + phase) / 3 * (steps[-1] - steps[0]), steps[-1])
        heights = np.interp(at, steps, losses)
        plot.dots(zip(at.tolist(), heights.tolist(), strict=True), symbol, f"bold {style}")


def _train_line(
    history: RunHistory, name: str, points: int, smoothing: int, start: int = 0, end: int | None = None
) -> Series:
    """Return a smoothed series. For a metric that is not logged at each step, return its periodic scores."""
    if name not in history.columns:
        return list(history.scores(f"train_{name}"))
    curve = history.curve(name, max(2, points), start, end)
    values = curve.mean.tolist()
    line = []
    for index, step in enumerate(curve.steps.tolist()):
        # The moving average's window is narrower at the start, so that the initial spike is not smeared.
        window = values[index - min(smoothing - 1, index // 4) : index + 1]
        line.append((step, sum(window) / len(window)))
    return line


def _y_axis(lines: Sequence[Series], levels: list[float], *, log: bool, keep_spikes: bool) -> Axis:
    points = [point for line in lines for point in line if math.isfinite(point[1])]
    losses = [loss for _, loss in points] if keep_spikes else without_spikes(points)
    return Axis(levels + losses, log=log, margin=0.06)


def _value_near(points: Series, step: float) -> float | None:
    return min(points, key=lambda point: abs(point[0] - step))[1] if points else None
