"""The lines around the panes: the title, the lesson, the tabs, the status line and the footer."""

from collections.abc import Sequence
from itertools import accumulate

from rich.style import Style
from rich.text import Text

from engine.events import FitReport
from engine.probes.verdict import validation_metrics
from engine.runs.log import seconds_left
from engine.service.commands import Fit, Sweep
from tui_app.charts.canvas import ACCENT, BAD, FAINT, GOOD, MUTED, REFERENCE, TRAIN, VALIDATION
from tui_app.playground.panes.pane import Pane
from tui_app.playground.values import LENGTH, leading_keys, shown
from tui_app.playground.views.lesson import brief_lines, whole_lines
from tui_app.playground.views.preview import size_lines
from tui_app.playground.widgets.lines import KEY, Lines, fitted, spread, with_keys, wrap
from tui_app.playground.workspace import Workspace
from tui_app.text import duration, figure, one_line

STATES = {
    "ready": ("●", MUTED),
    "starting": ("▶", TRAIN),
    "training": ("▶", TRAIN),
    "comparing": ("▶", TRAIN),
    "fitting": ("▶", TRAIN),
    "following": ("▶", REFERENCE),  # Another process is training the open run.
    "paused": ("‖", VALIDATION),
    "finished": ("✓", GOOD),
    "diverged": ("✗", BAD),
}


def title_line(workspace: Workspace, place: str, width: int) -> Text:
    """Draw the title bar. In a course, `place` is a text such as "Lesson 3 of 40"."""
    experiment = workspace.experiment
    title = experiment.lesson.title if experiment.lesson else experiment.name
    left = Text.assemble(
        (" nplm-tui ", f"bold reverse {ACCENT}"), (f" {place}", MUTED), (one_line(title), "bold")
    )
    run = Text(one_line(str(workspace.history.run.path)) + " " if workspace.history else "", MUTED)
    return spread(left, run, width) if left.cell_len + run.cell_len < width else fitted(left, width)


def lesson_lines(workspace: Workspace, width: int, *, whole: bool, spaced: bool = False) -> Lines:
    lesson, state = workspace.experiment.lesson, workspace.lesson_state
    if lesson is None:
        return wrap(workspace.experiment.description, width, MUTED) if whole else []
    return whole_lines(lesson, state, width, spaced=spaced) if whole else brief_lines(lesson, state, width)


def sidebar_lines(workspace: Workspace, width: int, height: int) -> Lines:
    lines = [Text(), *lesson_lines(workspace, width, whole=True, spaced=True)]
    config = workspace.config
    keys = leading_keys(config, workspace.experiment.config, ())
    if (room := height - len(lines) - 2) >= 3:
        if len(lines) > 1:
            lines.append(Text())
        lines.append(spread(Text("Settings", "bold"), with_keys("`e` edits"), width))
        for key in keys[:room]:
            value = Text(shown(config, key), TRAIN)
            value.truncate(width // 2, overflow="ellipsis")
            lines.append(spread(Text("how long" if key == LENGTH else key, MUTED), value, width))
    if (room := height - len(lines) - 1) >= 4:
        lines += [Text(), *size_lines(workspace, workspace.typed_config or config, width, room)]
    return lines


def tabs_line(panes: Sequence[type[Pane]], current: str, width: int) -> Text:
    """Draw the tabs. The first letter of each label is underlined, because it is the pane's key."""
    pad = " " if sum(len(pane.LABEL) + 2 for pane in panes) < width else ""
    line = Text()
    for pane in panes:
        if current == pane.ID:
            tab = Text(f" {pane.LABEL} ", f"bold reverse {ACCENT}")
        else:
            shift = "⇧" if pane.KEY.isupper() else ""
            tab = Text.assemble(pad, (shift, KEY), (pane.LABEL[0], f"underline {KEY}"), pane.LABEL[1:], " ")
        tab.stylize(Style.from_meta({"@click": f"screen.activate('{pane.ID}')"}))
        line.append(tab)
    return line.append("─" * (width - line.cell_len), FAINT)


def status_line(workspace: Workspace, width: int) -> Text:
    state, history, progress = workspace.state, workspace.history, workspace.progress
    if workspace.requests.running(Sweep) and not workspace.training:
        state, history = "comparing", None
    if workspace.requests.running(Fit) and not workspace.training:
        state, history = "fitting", None
    elif state == "ready" and (fit := workspace.requests.latest(FitReport)) and not fit.done:
        state = "paused"
    symbol, style = STATES[state]
    facts = []  # The most important come first, because those that do not fit are left out.
    if history:
        total = max(1, workspace.config.total_steps, history.step)
        facts.append(f"{history.step:,}/{total:,}")
    if activity := workspace.activity:
        fraction = activity.fraction
        facts.append(one_line(activity.activity) + ("" if fraction is None else f" {fraction:.0%}"))
    elif progress and state == "training" and progress.steps_per_second > 0:
        speed = min(progress.steps_per_second, workspace.pace or progress.steps_per_second)
        facts.append(f"{speed:,.1f}/s" if speed < 10 else f"{speed:,.0f}/s")
        facts.append(f"{duration((progress.total_steps - progress.step) / speed)} left")
    elif history and state == "following":
        status_now = history.status.model_copy(update={"step": history.step})
        if left := seconds_left(history.run, status_now):
            facts.append(f"{duration(left)} left")
    if workspace.pace:  # The pace is a limit on the steps per second, for watching a run slowly.
        facts.append(f"pace {workspace.pace:,g}/s")
    if history and history.status.parameters:
        facts += [f"{history.status.parameters:,} params", one_line(history.status.device)]
    if workspace.config.uses("train.lr") and state not in ("comparing", "fitting"):
        facts.append(f"lr {workspace.lr if history else workspace.config.train.lr:.3g}")
    if history and (scores := validation_metrics(history)):
        headline = history.status.headline
        name = "val" if headline.metric == "loss" else f"val {headline.metric}"
        facts.append(f"{name} {figure(scores[headline.key])}")
    line = Text.assemble((f" {symbol} {state}", f"bold {style}"))
    for fact in facts:
        if line.cell_len + len(fact) + 2 <= width:
            line.append(f"  {fact}")
    if history and (room := min(30, width - line.cell_len - 3)) >= 16:
        done = room * history.step // total
        return spread(line, Text.assemble(("━" * done, style), ("─" * (room - done), FAINT), " "), width)
    return line


def banner_lines(workspace: Workspace, width: int) -> Lines:
    banner = workspace.banner
    return wrap(banner.text, width, f"bold {BAD}" if banner.is_error else VALIDATION)[:5] if banner else []


def keys_line(keys: Sequence[tuple[str, str]], last: Sequence[tuple[str, str]], width: int) -> Text:
    """Draw the footer from (key, word) pairs. It shows all of `last`, and as many of `keys` as fit."""

    def joined(pairs: Sequence[tuple[str, str]]) -> Text:
        return Text("  ").join(Text.assemble((key, KEY), (f" {word}", MUTED)) for key, word in pairs)

    right = joined(last)
    ends = accumulate(len(key) + len(word) + 3 for key, word in keys)
    count = sum(end <= width - right.cell_len for end in ends)
    return spread(joined(keys[:count]), right, width)
