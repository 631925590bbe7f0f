"""Small views that several panes share: bar charts of tokens, a verdict on a run, and samples over time."""

import math
from collections.abc import Sequence

from rich.text import Text

from engine.probes.verdict import judge
from engine.runs.history import RunHistory
from engine.text import visible
from tui_app.charts.canvas import BAD, GOOD, MUTED, TRAIN, VALIDATION
from tui_app.charts.inside import bar
from tui_app.playground.widgets.lines import Lines, beside, fitted, table, wrap
from tui_app.text import one_line, token_label

NARROWEST_COLUMN = 24
VERDICT_STYLES = {"waiting": MUTED, "learning": GOOD, "solved": GOOD, "diverged": BAD}


def probability_lines(heading: str, probabilities: Sequence[tuple[str, float]], width: int) -> Lines:
    most = max([1e-9, *(probability for _, probability in probabilities)])
    labels = [token_label(label) for label, _ in probabilities]
    room = max(4, width - 10 - min(12, max(map(len, [heading, *labels]))))
    rows = [
        (label, f"{probability:.1%}", Text(bar(probability / most, room), TRAIN))
        for label, (_, probability) in zip(labels, probabilities, strict=True)
    ]
    return table((heading, "", ""), rows, "<>>", width)


def bar_columns(ranked: Sequence[tuple[str, float]], form: str, width: int, height: int) -> Lines:
    """Draw bars for as many values as fit, highest first, in columns. `form` is the values' format string."""
    finite = [value for _, value in ranked if math.isfinite(value)] or [0.0]
    least = min(0.0, finite[-1])
    per_column = max(1, height)
    columns = max(1, min(width // NARROWEST_COLUMN, math.ceil(len(ranked) / per_column)))
    column_width = width // columns
    lines: Lines = []
    for first in reversed(range(0, min(len(ranked), per_column * columns), per_column)):
        rows = []
        for label, value in ranked[first : first + per_column]:
            length = (value - least) / (finite[0] - least or 1)
            rows.append((token_label(label), form.format(value), Text(bar(length, column_width - 16), TRAIN)))
        lines = beside(table(("", "", ""), rows, "<><", column_width - 2)[1:], column_width, lines)
    return lines


def verdict_lines(history: RunHistory, width: int) -> Lines:
    verdict = judge(history)
    badge = (f" {verdict.name} ", f"bold reverse {VERDICT_STYLES.get(verdict.name, VALIDATION)}")
    return wrap(Text.assemble(badge, f" {visible(verdict.sentence)} ", (verdict.advice, MUTED)), width)


def timeline_lines(history: RunHistory, width: int, count: int, until: int | None = None) -> Lines:
    stages = history.timeline(count, until)  # at most `count` of (step, logged samples), up to step `until`
    margin = max((len(f"{step:,}") for step, _ in stages), default=0)
    return [
        fitted(Text.assemble((f"step {step:>{margin},}  ", MUTED), "  ".join(map(one_line, samples))), width)
        for step, samples in stages
    ]
