"""The Compare pane. It shows a lesson's sweep, a grid over any settings, or the sweep in an open folder."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from engine.config import Config
from engine.config.fields import Setting, show
from engine.errors import UserError
from engine.events import SweepReport, SweepRow
from engine.runs.folder import RunFolder
from engine.runs.history import RunHistory
from engine.service.commands import Sweep
from engine.sweeps.compare import BITS, points_of, stored_variants
from engine.sweeps.compare import rows as ranked_rows
from engine.sweeps.plan import AS_IT_IS, grid, is_compatible
from engine.text import significant
from tui_app.charts.canvas import BAD, GOOD, MUTED, TRAIN, VALIDATION
from tui_app.charts.probes import scaling_chart
from tui_app.playground.dialogs import InputDialog
from tui_app.playground.panes.overlay import AXIS_KEY, CURVE_KEY, OverlayPane, mark
from tui_app.playground.panes.pane import Action
from tui_app.playground.values import LENGTH, assignments_in, leading_keys
from tui_app.playground.views.tables import verdict_lines
from tui_app.playground.widgets.chooser import Chooser, Outline, move_keys
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import Lines, split, table, wrap
from tui_app.text import figure, one_line

SEEDS = 2  # It takes at least two seeds to tell a difference from noise.
# These are never suggested, because a fair comparison would need other settings to change with them.
NOT_SUGGESTED = (LENGTH, "model.type", "data.kind", "train.optimizer")
EXAMPLE = "model.block_size=1,3,5 seeds=2"
GRID_HELP = "Every combination of the key=a,b,c lists is trained. seeds=N repeats each with N seeds."
INVITATION = "Train a few variants and rank them. Choose one, or press v for your own"
REREAD_SECONDS = 3


@dataclass(frozen=True)
class Suggestion:
    grid: str  # This is written as a user would type it.
    about: str


def suggestions(config: Config) -> list[Suggestion]:
    """Suggest a sweep for each main setting, over its current value and the values on either side."""
    found = []
    for key in leading_keys(config, config, ()):
        setting, value = config.settings[key], config.get(key)
        if value is None:
            value = config.implied(key)
        values = [other for other in _around(setting, value) if is_compatible(config, {key: other})]
        if len(values) > 1 and key not in NOT_SUGGESTED:
            found.append(Suggestion(f"{key}={','.join(map(show, values))} seeds={SEEDS}", setting.help))
    return [*found, Suggestion("seeds=3", "Vary only the seed, to see how large a difference luck makes.")]


def _around(setting: Setting, value: Any) -> tuple[Any, ...]:
    if setting.choices or not isinstance(value, int | float) or value <= 0:
        return setting.choices
    if isinstance(value, int):
        return tuple(dict.fromkeys((max(1, value // 2), value, value * 2)))
    return significant(value / 3, 1), value, significant(value * 3, 1)


class ComparePane(OverlayPane):
    ID, LABEL, KEY = "compare", "Compare", "c"
    ABOUT = "Train several variants with several seeds, and rank them."
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("v", "ask_grid", "vary", tooltip="Choose the settings to vary, and start"),
        *move_keys("row"),
        Binding("enter", "open", "open", tooltip="Open the row's first run, or take up the suggestion"),
        CURVE_KEY,
        AXIS_KEY,
        Binding("S", "switch_scaling", "by size", tooltip="Draw the loss against size, and fit a power law"),
    ]

    variants: tuple[tuple[str, dict[str, Any]], ...] = ()
    seeds = 1
    shows_scaling = False
    grid_text = EXAMPLE
    _suggested_for: Config | None = None
    _stored_rows: tuple[SweepRow, ...] = ()
    _next_read = 0.0

    def compose(self) -> ComposeResult:
        self.rows: Chooser[SweepRow] = Chooser(self._paint_rows, classes="fit")
        self.suggested: Outline[Suggestion] = Outline(_paint_suggestion, lambda _: INVITATION)
        self.chart = Drawing(self._paint_chart)
        self.scrolled = self.rows
        yield self.suggested
        yield self.chart
        yield self.rows
        yield Drawing(self._paint_verdict, classes="fit")

    def reset(self) -> None:
        lesson = self.workspace.experiment.lesson
        self.variants, self.seeds = (lesson.variants, lesson.seeds) if lesson else ((), 1)
        self.rows.items, self.rows.index = (), 0
        self.shows_scaling = bool(lesson and lesson.view == "scaling")
        self._stored_rows, self._next_read = (), 0.0

    def tick(self) -> bool:
        self._read_stored_sweep()
        report = self.requests.latest(SweepReport)
        before = self.rows.items
        self.rows.items = report.rows if report else self._stored_rows
        return any([self._suggest(), super().tick(), self.rows.items is not before])

    def _read_stored_sweep(self) -> None:
        """Read the open folder's sweep every few seconds, since another process may still be training it."""
        workspace = self.workspace
        if self.variants or not (workspace.experiment.runs_root or workspace.experiment.run_dir):
            self._stored_rows = ()
        elif time.monotonic() >= self._next_read:
            self._next_read = time.monotonic() + REREAD_SECONDS
            self._stored_rows = ranked_rows(stored_variants(workspace.runs_root))

    def _suggest(self) -> bool:
        """Show suggestions in the chart's place until there is a sweep. Return whether that changed."""
        config = None if self.variants or self._stored_rows else self.workspace.config
        if config is self._suggested_for and self.suggested.display != self.chart.display:
            return False
        self._suggested_for = config
        self.suggested.items = suggestions(config) if config else ()
        self.suggested.display, self.chart.display = bool(config), not config
        self.scrolled = self.suggested if config else self.rows
        self.ROWS = (24, 28) if config else None
        return True

    def space(self) -> Action:
        if self.requests.running(Sweep):
            return "pause", lambda: self.requests.cancel(Sweep)
        if self._stored_rows and not self.workspace.training:
            return "open", self.action_open
        if not self.variants or self.workspace.training:
            return self.train_and_show()
        sweep = self._sweep()
        report = self.requests.latest(SweepReport)
        if report and self.requests.asked(sweep):
            if report.done:
                return "", lambda: self._repeat(sweep)
            return "continue", lambda: self.requests.start(sweep)
        return "compare", lambda: self.requests.start(sweep)

    def _repeat(self, sweep: Sweep) -> None:
        """Run a finished sweep again. Only runs that failed or have changed since are trained."""
        self.workspace.notify("All done. Enter opens a row's run; n is the next lesson.")
        self.requests.start(sweep)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("move", "open") and self.suggested.items:
            return True
        return action == "ask_grid" or bool(self.rows.items)

    def action_open(self) -> None:
        if suggestion := self.suggested.current:
            self.grid_text = suggestion.grid
            self.action_ask_grid()
        elif (row := self.rows.current) and row.run_dirs:
            self.workspace.look_at(RunHistory(RunFolder.open(row.run_dirs[0])))
            self.show("train")

    def action_switch_scaling(self) -> None:
        self.shows_scaling = not self.shows_scaling

    def action_ask_grid(self) -> None:
        self.app.push_screen(InputDialog("Vary which settings?", self.grid_text, self._use_grid, GRID_HELP))

    def _use_grid(self, text: str) -> None:
        vary, seeds = assignments_in(text, "seeds", "1")
        if not re.fullmatch(r"[1-9][0-9]{0,2}", seeds):
            raise UserError("seeds must be a whole number from 1 to 999.")
        if not vary and seeds == "1":
            raise UserError(f"Name a setting and its values, as in {EXAMPLE}.")
        self.variants = grid(vary) if vary else AS_IT_IS
        self.seeds, self.grid_text = int(seeds), text
        self.requests.forget(Sweep)
        self.requests.start(self._sweep())

    def _sweep(self) -> Sweep:
        experiment, history = self.workspace.experiment, self.workspace.history
        report = self.requests.latest(SweepReport)
        # Looking at one of the sweep's own runs must not start a new sweep from that run's settings.
        if not (report and history and report.sweep_dir in history.run.path.parents):
            self._base = self.workspace.config
        return Sweep(self._base, experiment.name, self.variants, self.seeds)

    def _paint_chart(self, width: int, height: int) -> Lines:
        if self.shows_scaling and (points := points_of(self.rows.items)):
            return split(scaling_chart(points, width, height))
        if rows := self.rows.items:
            first_runs = [row.run_dirs[0] if row.run_dirs else None for row in rows]
            return self.overlay(first_runs, width, height, bits=_all_ranked_by_bits(rows))
        labels = "; ".join(one_line(label).replace("`", "'") for label, _ in self.variants[:12])
        return self.waiting(Sweep, f"Press `space` to train and compare:\n{labels}", width, height)

    def _paint_rows(self, rows: Sequence[SweepRow], width: int) -> Lines:
        scores = [_with_spread(row.headline_mean, row.headline_std) for row in rows]
        metric = next((row.headline for row in self.rows.items if row.finished), "loss")
        heading = "validation" if metric == "loss" else f"val {metric}"
        # The figure that ranks the rows comes first, then the most telling other one.
        figures: dict[str, Sequence[str | Text]]
        if any(row.ranked_by == BITS for row in self.rows.items):
            bits = [_with_spread(row.val_bits_per_char_mean, row.val_bits_per_char_std) for row in rows]
            figures = {"bits/char": bits, "loss": [figure(row.val_loss_mean) for row in rows]}
        elif metric != "accuracy" and any(row.val_accuracy_mean is not None for row in self.rows.items):
            figures = {heading: scores, "accuracy": [figure(row.val_accuracy_mean) for row in rows]}
        else:
            figures = {heading: scores, "train": [figure(row.train_headline_mean) for row in rows]}
        columns: list[Sequence[str | Text]] = [
            [mark(self.rows.items.index(row)) for row in rows],
            [one_line(row.label) for row in rows],
            *figures.values(),
            [f"{row.parameters:,}" if row.parameters else "–" for row in rows],
            [_outcome(row, width) for row in rows],
        ]
        return table(("", "variant", *figures, "params", ""), zip(*columns, strict=True), "><>>><", width)

    def _paint_verdict(self, width: int, screen_height: int) -> Lines:
        row = self.rows.current
        if row and not self._stored_rows and not self.requests.asked(self._sweep()):
            warning = "These are from earlier settings or code. Space compares the present ones."
            lines = wrap(warning, width, VALIDATION)
        elif row and row.error:
            lines = wrap(row.error, width, BAD)[:4]
        elif row and (screen_height >= 30 or len(self.rows.items) <= 4):
            history = self._histories.get(row.run_dirs[0])
            lines = verdict_lines(history, width)[:2] if history else []
        else:
            return []
        gap = [Text()] if screen_height >= 32 else []
        return gap + lines + [Text()] * (2 - len(lines))


def _paint_suggestion(suggestion: Suggestion, width: int) -> Lines:
    return [Text(one_line(suggestion.grid), TRAIN), *wrap(suggestion.about, width, MUTED), Text()]


def _all_ranked_by_bits(rows: Sequence[SweepRow]) -> bool:
    """Ranks restart in each group of comparable rows, so only a single group has a rank this high."""
    scored = [row for row in rows if row.finished]
    return any(row.ranked_by == BITS and row.rank == len(scored) for row in scored)


def _with_spread(mean: float | None, spread: float | None) -> Text:
    return Text.assemble((figure(mean), "bold"), ("" if spread is None else f" ±{figure(spread)}", MUTED))


def _outcome(row: SweepRow, width: int) -> Text:
    if (ended := row.finished + row.diverged) < len(row.run_dirs):
        return Text(f"{ended}/{len(row.run_dirs)} done", MUTED)
    text = one_line(row.brief if width < 90 else row.comparison)
    if row.diverged or row.error:
        return Text(text, BAD)
    return Text(text, f"bold {GOOD}" if row.rank == 1 else "")
