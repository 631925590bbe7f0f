"""Draw the report's charts as inline SVG. This is the only file that imports matplotlib."""

import io
import itertools
import re
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import numpy as np
from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from engine.course.results import Chart
from engine.events import LrCurve
from engine.runs.history import RunHistory, Unit
from tui_app.report.variants import Variant
from tui_app.spikes import lr_finder_ceiling, without_spikes
from tui_app.text import compact, figure, one_line, token_label

Arguments = ParamSpec("Arguments")
# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")
DASHES = ("solid", "dashed", "dotted", "dashdot")
TRAIN, VALIDATION, TASK, TEXT = COLOURS[:4]
INK, MUTED, RULE, BAD = "#1f2933", "#66727f", "#e4e7eb", "#c0262d"
WIDE, HALF, LOW = (9.4, 3.7), (4.7, 3.5), (9.4, 2.9)  # figure sizes in inches
# The GPT-1 paper calls the fine-tuning loss L3, and its two terms L2 and L1.
LOSS_TERMS = {"task_loss": ("task, L2", TASK), "lm_loss": ("text, L1", TEXT)}
POINTS = 400  # A curve is thinned to about this many points.
STYLE = {
    "svg.fonttype": "none",  # The browser renders the text, so any alphabet works and can be selected.
    "text.parse_math": False,
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": "#b8c0c8",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": RULE,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 3.5,
}
HALO = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}  # the box behind a label
STEPS = FuncFormatter(lambda step, _: compact(step))
PLAIN = FuncFormatter(lambda value, _: f"{value:.3g}")
_serial = itertools.count()


def chart(
    size: tuple[float, float],
) -> Callable[[Callable[Concatenate[Axes, Arguments], None]], Callable[Arguments, Markup]]:
    """Turn a function that draws on axes into one that returns SVG."""

    def decorate(draw: Callable[Concatenate[Axes, Arguments], None]) -> Callable[Arguments, Markup]:
        @wraps(draw)
        def svg(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Markup:
            own_ids = {"svg.hashsalt": str(next(_serial))}  # The charts share a page, so ids must differ.
            with style.context(["default", STYLE, own_ids]), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
                canvas, text = Figure(size, layout="constrained"), io.StringIO()
                draw(canvas.add_subplot(), *args, **kwargs)
                canvas.savefig(text, format="svg", transparent=True)
            drawing = text.getvalue()[text.getvalue().index("<svg") :]
            return Markup(re.sub(r'(?s)<metadata>.*?</metadata>|(?<=<g) id="[\w.]+"', "", drawing))

        return svg

    return decorate


@chart(WIDE)
def loss_chart(axes: Axes, history: RunHistory) -> None:
    metric = history.status.headline.metric  # the run's main score, usually the loss
    lines = []
    peak = 0.0
    terms = {name: look for name, look in LOSS_TERMS.items() if name in history.columns and metric == "loss"}
    if metric in history.columns:
        curve = history.curve(metric, POINTS)
        peak = curve.peak
        if history.step > POINTS:
            axes.plot(curve.steps, _finite(curve.single), color=TRAIN, alpha=0.2, lw=0.7, label="one batch")
        for name, (label, colour) in ({metric: ("train, L3" if terms else "train", TRAIN)} | terms).items():
            curve = history.curve(name, POINTS // 3)
            lines.append(_line(axes, curve.steps, curve.mean, color=colour, label=label))
    label = "validation, L2" if terms else "validation"
    lines.append(_plot_scores(axes, history.scores(), color=VALIDATION, marker="o", label=label))
    _set_axes(axes, [history], metric, lines, peak)
    _mark_steps(axes, history)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=5, borderaxespad=0)


@chart(HALF)
def series_chart(axes: Axes, history: RunHistory, name: str) -> None:
    curve = history.curve(name, POINTS // 3)
    _line(axes, curve.steps, curve.mean, color=TRAIN)
    _step_axis(axes, [history])
    axes.set_ylabel(f"train {name}")


@chart(HALF)
def score_chart(axes: Axes, history: RunHistory, metric: str) -> None:
    _plot_scores(axes, history.scores(metric), color=VALIDATION, marker="o")
    if history.scores(on_train := metric.replace("val_", "train_")):
        _plot_scores(axes, history.scores(on_train), color=TRAIN, label="train")
        axes.legend()
    if (majority := history.status.baselines.get("majority_accuracy")) is not None:
        _draw_baseline(axes, "commonest\nlabel", majority)
    _step_axis(axes, [history])
    axes.set_ylabel(metric.replace("val_", "validation "))
    axes.margins(y=0.1)


@chart(WIDE)
def overlay_chart(axes: Axes, variants: Sequence[Variant]) -> None:
    histories = [history for variant in variants for history in variant.histories]
    lines = []
    last = max(history.step for history in histories)
    for index, variant in enumerate(variants):
        look: dict[str, Any] = {"color": colour(index), "linestyle": dashes(index), "markersize": 2.5}
        for history in variant.histories:
            marker = "o" if history.config.model.learns_by_gradient else ""
            lines.append(_plot_scores(axes, history.scores_beside_others(last), marker=marker, **look))
    _set_axes(axes, histories, f"validation {histories[0].status.headline.metric}", lines)
    lengths = [history.step for history in histories if history.status.step > 1]
    if lengths and max(lengths) > 20 * min(lengths):  # A linear axis would squash the short runs.
        axes.set_xscale("symlog", linthresh=10, linscale=0.3)
        axes.set(xlabel="step, on a log scale", xlim=(0, 1.1 * max(lengths)))
        axes.xaxis.set_major_formatter(STEPS)


@chart(HALF)
def cost_chart(axes: Axes, variants: Sequence[Variant], unit: Unit) -> None:
    """Overlay the runs against tokens or seconds, since a step costs more for some models than others."""
    lines = []
    for index, variant in enumerate(variants):
        for history in (each for each in variant.histories if each.config.model.learns_by_gradient):
            scores = history.scores()[:: len(history.scores()) // POINTS + 1]
            if (spent := history.spent([step for step, _ in scores], unit)) is not None and scores:
                losses = [loss for _, loss in scores]
                lines.append(_line(axes, spent, losses, color=colour(index), linestyle=dashes(index)))
    headline = variants[0].histories[0].status.headline
    _set_range(axes, lines, [], headline.higher_is_better)
    x_label = {"tokens": "tokens trained on", "seconds": "seconds of training"}[unit]
    axes.set(xlabel=x_label, ylabel=f"validation {headline.metric}")
    axes.xaxis.set_major_formatter(STEPS)


@chart(HALF)
def lr_chart(axes: Axes, curve: LrCurve, used: float) -> None:
    losses = _line(axes, curve.rates, curve.losses, color=TRAIN)[1]
    axes.set(xscale="log", xlabel="learning rate", ylabel="loss")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda rate, _: f"{rate:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    if losses.max() > (ceiling := lr_finder_ceiling(losses.tolist())):
        axes.set_ylim(losses.min() - 0.05 * (ceiling - losses.min()), ceiling)
    if curve.suggested_lr:
        axes.axvline(curve.suggested_lr, color=TASK, lw=1.2, label=f"suggested {curve.suggested_lr:g}")
    near = float(np.clip(used, curve.rates[0] / 100, curve.rates[-1] * 100))
    off_scale = "" if near == used else ", off the scale"
    axes.axvline(near, color=VALIDATION, lw=1.2, ls="dashed", label=f"used {used:g}{off_scale}")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)


@chart(HALF)
def embedding_chart(axes: Axes, points: Sequence[tuple[str, float, float]]) -> None:
    axes.update_datalim([(x, y) for _, x, y in points])
    axes.margins(0.08)
    axes.autoscale_view()
    for label, x, y in points:
        vowel = label.lower() in ("a", "e", "i", "o", "u")
        size = 11 if len(label) == 1 else 7.5
        look = {"color": VALIDATION if vowel else TRAIN, "fontsize": size, "in_layout": False}
        axes.text(x, y, token_label(label)[:20], look, ha="center", va="center")


@chart(LOW)
def lesson_chart(axes: Axes, drawn: Chart) -> None:
    lines = []
    for index, line in enumerate(drawn.lines):
        if line.points:
            markers = {"linestyle": "", "marker": "o", "ms": 6}
            look = {"linestyle": dashes(index)} if line.is_joined else markers
            xs, ys = zip(*line.points, strict=True)
            lines.append(_line(axes, xs, ys, color=colour(index), label=one_line(line.label), **look))
    axes.set(xlabel=drawn.x_label, ylabel=drawn.y_label)
    if drawn.log_x:
        axes.set(xscale="log", yscale="log" if drawn.log_y else "linear")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set(major_formatter=PLAIN, minor_formatter=PLAIN if drawn.log_y else NullFormatter())
    else:
        _fit_scale(axes, lines, dict(drawn.levels))
    axes.xaxis.set_major_formatter(STEPS)
    if len(lines) > 1:  # Pass the labels explicitly, or matplotlib omits any that starts with _.
        handles = axes.lines[: len(lines)]
        labels = [str(each.get_label()) for each in handles]
        axes.legend(handles, labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, borderaxespad=0)


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def dashes(index: int) -> str:
    return DASHES[index // len(COLOURS) % len(DASHES)]


def _finite(values: Any) -> Any:
    """Replace values that are too large to draw with NaN, which leaves a gap in the line."""
    values = np.asarray(values, dtype=float)
    return np.where(np.abs(values) < 1e12, values, np.nan)


def _line(axes: Axes, xs: Any, ys: Any, **look: Any) -> Any:
    """Plot a line, and return its finite points as an array of shape (2, N)."""
    points = np.array([xs, _finite(ys)], dtype=float)
    drawn = np.isfinite(points[1])
    if drawn.sum() == 1:
        look["marker"] = "o"
    axes.plot(*points, **look)
    return points[:, drawn]


def _plot_scores(axes: Axes, scores: list[tuple[int, float]], **look: Any) -> Any:
    shown = scores[:: len(scores) // POINTS + 1]
    if shown[-1:] != scores[-1:]:
        shown.append(scores[-1])
    if len(shown) > 60:
        look["marker"] = ""
    return _line(axes, [step for step, _ in shown], [score for _, score in shown], **look)


def _set_axes(
    axes: Axes, histories: Sequence[RunHistory], name: str, lines: list[Any], peak: float = 0
) -> None:
    _step_axis(axes, histories)
    axes.set_ylabel(name)
    _fit_scale(axes, lines, histories[0].levels, peak, histories[0].status.headline.higher_is_better)


def _set_range(axes: Axes, lines: list[Any], levels: list[float], keep_spikes: bool) -> bool:
    """Fit the y axis to the lines and the baseline scores (`levels`). Return False if they span no range."""
    kept = list(levels)
    for line in lines:
        kept += line[1].tolist() if keep_spikes else without_spikes(line.T.tolist(), early_height=1.6)
    span = max(kept, default=0) - min(kept, default=0)
    if span > 0:
        axes.set_ylim(min(kept) - 0.07 * span, max(kept) + 0.07 * span)
    return span > 0


def _fit_scale(
    axes: Axes, lines: list[Any], levels: dict[str, float], batch_peak: float = 0, keep_spikes: bool = False
) -> None:
    """Set the y axis and draw the baselines. `batch_peak` is the highest value of any single batch."""
    lines = [line for line in lines if line.size]
    past_step_0 = [line for line in lines if line[0, -1] > 0]
    if _set_range(axes, past_step_0 or lines, list(levels.values()), keep_spikes):
        peak = max((line[1].max() for line in lines), default=0)
        if peak > axes.get_ylim()[1]:
            note = f"above the scale: up to {figure(max(peak, batch_peak), 1)}"
            axes.set_title(note, loc="right", color=MUTED, size=9)
    low, high = axes.get_ylim()
    crowded = len(levels) == 2 and np.ptp(list(levels.values())) < 0.06 * (high - low)
    for place, label in zip(("bottom", "top"), sorted(levels, key=lambda n: -levels[n]), strict=False):
        _draw_baseline(axes, label, levels[label], place if crowded else "center")


def _step_axis(axes: Axes, histories: Sequence[RunHistory]) -> None:
    last = max(max(history.step, history.status.diverged_at or 0, 1) for history in histories)
    axes.set(xlabel="step", xlim=(-0.01 * last, 1.01 * last))
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(STEPS)


def _draw_baseline(axes: Axes, name: str, value: float, align: str = "center") -> None:
    axes.axhline(value, color=MUTED, lw=0.9, ls=(0, (4, 3)))
    where = axes.get_yaxis_transform()
    axes.annotate(f"{name} {value:.2f}", (1, value), (4, 0), where, "offset points", color=MUTED, va=align)


def _mark_steps(axes: Axes, history: RunHistory) -> None:
    marks = [(step, one_line(label)[:40], MUTED) for step, label in history.marks()]
    if history.status.diverged_at is not None:
        marks.append((history.status.diverged_at, "diverged", BAD))
    where = axes.get_xaxis_transform()
    for step, label, ink in marks:
        axes.axvline(step, color=ink, lw=0.9, ls="dotted")
        look: dict[str, Any] = {"color": ink, "rotation": 90, "ha": "right", "va": "top", "bbox": HALO}
        axes.annotate(label, (step, 1), (-3, -4), where, "offset points", in_layout=False, **look)
