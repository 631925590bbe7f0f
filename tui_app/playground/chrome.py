"""The lines around the panes: title, lesson, tabs, status and keys."""

from collections.abc import Sequence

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
    "following": ("▶", REFERENCE),
    "paused": ("‖", VALIDATION),
    "finished": ("✓", GOOD),
    "diverged": ("✗", BAD),
}


def title_line(workspace: Workspace, place: str, width: int) -> Text:
    """`place` says which lesson this is, if it is one."""
    experiment = workspace.experiment
    title = experiment.lesson.title if experiment.lesson else experiment.name
    left = Text.assemble(
        (" nplm-tui ", f"bold reverse {ACCENT}"), (f" {place}", MUTED), (one_line(title), "bold")
    )
    run = Text(one_line(str(workspace.history.run.path)) + " " if workspace.history else "", MUTED)
    return spread(left, run, width) if left.cell_len + run.cell_len < width else fitted(left, width)


def lesson_lines(workspace: Workspace, width: int, *, whole: bool, airy: bool = False) -> Lines:
    lesson, standing = workspace.experiment.lesson, workspace.standing
    if lesson is None:
        return wrap(workspace.experiment.description, width, MUTED) if whole else []
    return whole_lines(lesson, standing, width, airy=airy) if whole else brief_lines(lesson, standing, width)


def sidebar_lines(workspace: Workspace, width: int, height: int) -> Lines:
    lines = [Text(), *lesson_lines(workspace, width, whole=True, airy=True)]
    config = workspace.config
    keys = leading_keys(config, workspace.experiment.config, ())
    if (room := height - len(lines) - 2) >= 3:
        lines += [Text()] * (len(lines) > 1) + [
            spread(Text("Settings", "bold"), with_keys("`e` edits"), width)
        ]
        for key in keys[:room]:
            value = Text(shown(config, key), TRAIN)
            value.truncate(width // 2, overflow="ellipsis")
            lines.append(spread(Text("how long" if key == LENGTH else key, MUTED), value, width))
    if (room := height - len(lines) - 1) >= 4:
        lines += [Text(), *size_lines(workspace, workspace.typed_config or config, width, room)]
    return lines


def tabs_line(panes: Sequence[type[Pane]], current: str, width: int) -> Text:
    """Each label starts with its key."""
    pad = " " if sum(len(pane.LABEL) + 2 for pane in panes) < width else ""
    line = Text()
    for pane in panes:
        if current == pane.ID:
            tab = Text(f" {pane.LABEL} ", f"bold reverse {ACCENT}")
        else:
            tab = Text.assemble(
                pad, ("⇧" * pane.KEY.isupper(), KEY), (pane.LABEL[0], f"underline {KEY}"), pane.LABEL[1:], " "
            )
        tab.stylize(Style.from_meta({"@click": f"screen.summon('{pane.ID}')"}))
        line.append(tab)
    return line.append("─" * (width - line.cell_len), FAINT)


def status_line(workspace: Workspace, width: int) -> Text:
    state, history, progress = workspace.state, workspace.history, workspace.progress
    if workspace.requests.running(Sweep) and not workspace.training:
        state, history = "comparing", None
    if workspace.requests.running(Fit) and not workspace.training:
        state, history = "fitting", None
    elif state == "ready" and (race := workspace.requests.latest(FitReport)) and not race.done:
        state = "paused"
    symbol, style = STATES[state]
    facts = []  # the most important first
    if history:
        total = max(1, workspace.config.total_steps, history.step)
        facts.append(f"{history.step:,}/{total:,}")
    if activity := workspace.activity:
        fraction = activity.fraction
        facts.append(one_line(activity.activity) + ("" if fraction is None else f" {fraction:.0%}"))
    elif progress and state == "training" and progress.steps_per_second > 0:
        speed = min(progress.steps_per_second, workspace.pace or progress.steps_per_second)
        facts += [
            f"{speed:,.{int(speed < 10)}f}/s",
            f"{duration((progress.total_steps - progress.step) / speed)} left",
        ]
    elif (
        history
        and state == "following"
        and (left := seconds_left(history.run, history.status.model_copy(update={"step": history.step})))
    ):
        facts.append(f"{duration(left)} left")
    if workspace.pace:
        facts.append(f"pace {workspace.pace:,g}/s")
    if history and history.status.parameters:
        facts += [f"{history.status.parameters:,} params", one_line(history.status.device)]
    if workspace.config.uses("train.lr") and state not in ("comparing", "fitting"):
        facts.append(f"lr {workspace.lr if history else workspace.config.train.lr:.3g}")
    if history and (scores := validation_metrics(history)):
        facts.append(f"val {figure(scores[history.status.headline.key])}")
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
    """Key and word for each. The `last` are always shown, and of the others as many as fit."""

    def joined(pairs: Sequence[tuple[str, str]]) -> Text:
        return Text("  ").join(Text.assemble((key, KEY), (f" {word}", MUTED)) for key, word in pairs)

    right = joined(last)
    room, count = width - right.cell_len, 0
    for key, word in keys:
        room -= len(key) + len(word) + 3
        count += room >= 0
    return spread(joined(keys[:count]), right, width)
