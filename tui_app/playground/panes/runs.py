"""The Runs pane. It lists the stored runs, overlays their curves, and shows how their settings differ."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from engine.config import Config
from engine.config.fields import show
from engine.errors import UserError, explain
from engine.runs.folder import RunFolder, find_runs
from engine.runs.log import live_status, seconds_left
from engine.text import by_number
from tui_app.charts.canvas import BAD, GOOD, MUTED, TRAIN
from tui_app.playground.experiments import from_run
from tui_app.playground.panes.overlay import AXIS_KEY, CURVE_KEY, MOST_DRAWN, OverlayPane, mark
from tui_app.playground.panes.pane import Action
from tui_app.playground.widgets.chooser import Chooser, move_keys
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import Lines, centred, fitted, table, with_keys, wrap
from tui_app.text import compact, figure, one_line, status_words

STATUS_STYLES = {"training": TRAIN, "finished": GOOD, "diverged": BAD}
RELIST_SECONDS = 3


def _by_score(run: RunFolder) -> tuple[str, float]:
    """Sort by the main (`headline`) score, best first. Only runs with the same `yardstick` are comparable."""
    status = live_status(run)
    score = status.metrics.get(status.headline.key)
    return status.yardstick, math.inf if score is None else status.headline.as_loss(score)


ORDERS: dict[str, Callable[[RunFolder], Any]] = {
    "newest": lambda run: 0,  # `find_runs` already gives this order.
    "validation": _by_score,
    "name": lambda run: by_number(run.path),
    "time left": lambda run: seconds_left(run, live_status(run)) or math.inf,
}


class RunsPane(OverlayPane):
    ID, LABEL, KEY = "runs", "Runs", "r"
    ABOUT = "Past runs: overlay them, see how they differ, reopen or resume one."
    BINDINGS: ClassVar[list[BindingType]] = [
        *move_keys("run"),
        Binding("v", "pin", "pin", tooltip="Keep this run in the chart, to compare others with it"),
        Binding("enter", "open", "open", tooltip="Open it; space resumes it"),
        CURVE_KEY,
        AXIS_KEY,
        Binding("S", "sort", "sort", tooltip="Sort by age, validation score, name, or time left"),
    ]

    pinned: tuple[Path, ...] = ()  # These runs stay in the chart when the pointer moves on.
    order = "newest"
    _listed_at = 0.0

    def compose(self) -> ComposeResult:
        self.runs: Chooser[Path] = Chooser(self._paint_runs, classes="fit")
        self.scrolled = self.runs
        yield self.runs
        yield Drawing(self._paint_chart)
        yield Drawing(self._paint_differences, classes="fit")

    def selected(self) -> None:
        self._list_runs()
        self.runs.index = 0

    def tick(self) -> bool:
        """List the runs again every few seconds, since another process may have started or extended one."""
        if is_due := time.monotonic() > self._listed_at + RELIST_SECONDS:
            self._list_runs()
        return super().tick() or is_due

    def action_sort(self) -> None:
        self.order = list(ORDERS)[(list(ORDERS).index(self.order) + 1) % len(ORDERS)]
        self.selected()

    def _list_runs(self) -> None:
        runs, current = find_runs(self.workspace.runs_root), self.runs.current
        self.runs.items = paths = [run.path for run in sorted(runs, key=partial(_sort_key, self.order))]
        self.runs.index, self._listed_at = paths.index(current) if current in paths else 0, time.monotonic()
        self.pinned = tuple(path for path in self.pinned if path in self.runs.items)

    @property
    def drawn(self) -> list[Path]:
        """The runs in the chart: those that are pinned, and the one at the pointer."""
        return list(dict.fromkeys([*self.pinned, *filter(None, [self.runs.current])]))

    def space(self) -> Action:
        if self.workspace.training or not self.runs.items:
            return self.train_and_show()
        with suppress(UserError, OSError):
            if (path := self.runs.current) and RunFolder(path).status().status != "stopped":
                return "open", self.action_open
        return "resume", self._resume

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return bool(self.runs.items)

    def action_pin(self) -> None:
        if (path := self.runs.current) in self.pinned:
            self.pinned = tuple(other for other in self.pinned if other != path)
        elif path:
            self.pinned = (*self.pinned, path)[1 - MOST_DRAWN :]
            self.runs.scroll_lines(1)

    def action_open(self) -> None:
        history = self.workspace.history
        if (path := self.runs.current) and not (history and history.run.path == path):
            self.workspace.load(from_run(path))
        self.show("train")

    def _resume(self) -> None:
        self.action_open()
        self.workspace.toggle()

    def _paint_runs(self, paths: Sequence[Path], width: int) -> Lines:
        headings = ("", f"run, by {self.order}", "status", "steps", "params", "validation", "data")
        return table(headings, map(self._run_row, paths), "><<>>><", width)

    def _run_row(self, path: Path) -> tuple[str | Text, ...]:
        name = one_line(str(path.relative_to(self.workspace.runs_root)))
        symbol = mark(self.drawn.index(path)) if path in self.drawn else " "
        try:
            status = live_status(RunFolder(path))
            data = _data_of(path, status.yardstick)
        except (UserError, OSError):
            return (symbol, name, Text("unreadable", BAD), "", "", "", "")
        left, headline = seconds_left(RunFolder(path), status), status.headline
        score = figure(status.metrics.get(headline.key))
        return (
            symbol,
            name,
            Text(status_words(status.status, status.step, left), STATUS_STYLES.get(status.status, "")),
            compact(status.step),
            compact(status.parameters),
            score if headline.metric == "loss" else f"{headline.metric} {score}",
            Text(f"pinned, {data}" if path in self.pinned else data, MUTED),
        )

    def _paint_chart(self, width: int, height: int) -> Lines:
        if self.runs.current is None:
            return centred("No runs yet. Press `space` to train one, and it is listed here.", width, height)
        try:
            RunFolder.open(self.runs.current).config()
        except (UserError, OSError) as error:
            return wrap(explain(error) or "", width, BAD)
        return self.overlay(self.drawn, width, height)

    def _paint_differences(self, width: int, screen_height: int) -> Lines:
        configs = {i: h.config.at(h.step) for i, h in enumerate(self.histories(self.drawn)) if h}
        if len(configs) < 2:
            return [with_keys("`v` pins a run, to compare the others with it.")] if configs else []
        first = next(iter(configs.values()))
        differing = {key: None for config in configs.values() for key in first.differences(config)}
        lines = []
        for key in differing:
            if any(config.uses(key) for config in configs.values()):
                values = [Text.assemble(mark(i), ": ", _value(config, key)) for i, config in configs.items()]
                lines.append(Text("   ").join([Text(key.ljust(20), MUTED), *values]))
        most = max(2, screen_height // 6 - 2)
        if len(lines) > most:
            rest = ", ".join(line.plain.split()[0].rpartition(".")[2] for line in lines[most - 1 :])
            lines[most - 1 :] = [Text(f"and {rest}", MUTED)]
        return [fitted(line, width) for line in lines] or [Text("Their settings are the same.", MUTED)]


def _value(config: Config, key: str) -> str:
    return (one_line(show(config.get(key))) or "unset") if config.uses(key) else "–"


def _sort_key(order: str, run: RunFolder) -> Any:
    try:
        return 0, ORDERS[order](run)
    except (UserError, OSError):
        return (1,)


@lru_cache(maxsize=256)
def _data_of(path: Path, _comparison_key: str) -> str:
    """Name a run's data and tokenizer. The second argument only makes the cache notice a change."""
    data = RunFolder(path).config().data
    name = one_line(Path(data.source).name)
    return name if data.tokenizer == "char" else f"{name}, {data.tokenizer}"
