"""Tokens and their numbers, as tables with bars."""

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


def probability_lines(heading: str, chances: Sequence[tuple[str, float]], width: int) -> Lines:
    most = max([1e-9, *(chance for _, chance in chances)])
    labels = [token_label(label) for label, _ in chances]
    room = max(4, width - 10 - min(12, max(map(len, [heading, *labels]))))
    rows = [
        (label, f"{chance:.1%}", Text(bar(chance / most, room), TRAIN))
        for label, (_, chance) in zip(labels, chances, strict=True)
    ]
    return table((heading, "", ""), rows, "<>>", width)


def bar_columns(ranked: Sequence[tuple[str, float]], form: str, width: int, height: int) -> Lines:
    """As many as fit, from the highest, down one column after another. `form` formats a value."""
    finite = [value for _, value in ranked if math.isfinite(value)] or [0.0]
    least, each = min(0.0, finite[-1]), max(1, height)
    columns = max(1, min(width // NARROWEST_COLUMN, math.ceil(len(ranked) / each)))
    lines: Lines = []
    for first in reversed(range(0, min(len(ranked), each * columns), each)):
        rows = [
            (
                token_label(label),
                form.format(value),
                Text(bar((value - least) / (finite[0] - least or 1), width // columns - 16), TRAIN),
            )
            for label, value in ranked[first : first + each]
        ]
        lines = beside(table(("", "", ""), rows, "<><", width // columns - 2)[1:], width // columns, lines)
    return lines


def verdict_lines(history: RunHistory, width: int) -> Lines:
    verdict = judge(history)
    badge = (f" {verdict.name} ", f"bold reverse {VERDICT_STYLES.get(verdict.name, VALIDATION)}")
    return wrap(Text.assemble(badge, f" {visible(verdict.sentence)} ", (verdict.advice, MUTED)), width)


def timeline_lines(history: RunHistory, width: int, count: int, until: int | None = None) -> Lines:
    stages = history.timeline(count, until)
    margin = max((len(f"{step:,}") for step, _ in stages), default=0)
    return [
        fitted(Text.assemble((f"step {step:>{margin},}  ", MUTED), "  ".join(map(one_line, samples))), width)
        for step, samples in stages
    ]
