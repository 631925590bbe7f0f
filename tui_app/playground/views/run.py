"""A run in a few lines: the verdict on it, and its samples at each stage."""

from rich.text import Text

from engine.probes.verdict import judge
from engine.runs.history import RunHistory
from engine.text import visible
from tui_app.charts.palette import BAD, GOOD, MUTED, VALIDATION
from tui_app.playground.widgets.lines import Lines, fitted, wrap
from tui_app.text import one_line

VERDICT_STYLES = {"waiting": MUTED, "learning": GOOD, "solved": GOOD, "diverged": BAD}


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
