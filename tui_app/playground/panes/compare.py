"""Sweeps: a lesson's comparison, or a grid over any settings."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from engine.commands import Sweep
from engine.errors import UserError
from engine.events import SweepReport, SweepRow
from engine.runs.folder import RunFolder
from engine.runs.history import RunHistory
from engine.sweeps import grid
from tui_app.charts.palette import BAD, GOOD, MUTED
from tui_app.playground.dialogs import Question
from tui_app.playground.panes.overlay import CURVE_KEY, OverlayPane, mark
from tui_app.playground.panes.pane import Action
from tui_app.playground.panes.train import verdict_lines
from tui_app.playground.widgets.chooser import Chooser, move_keys
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import Lines, table
from tui_app.text import compact, figure, one_line

EXAMPLE = "model.block_size=1,3,5 seeds=2"
GRID_HELP = "Each key=a,b,c is tried with every other, on top of the current settings. seeds=N repeats each."


class ComparePane(OverlayPane):
    ID, LABEL, KEY = "compare", "Compare", "c"
    ABOUT = "Train several variants with several seeds, and rank them."
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("v", "ask_grid", "vary", tooltip="Choose the settings to vary, and start"),
        *move_keys("row"),
        Binding("enter", "open", "open", tooltip="Open the row's first run"),
        CURVE_KEY,
    ]

    variants: tuple[tuple[str, dict[str, Any]], ...] = ()
    seeds = 1
    grid_text = EXAMPLE

    def compose(self) -> ComposeResult:
        self.rows: Chooser[SweepRow] = Chooser(self._paint_rows, classes="fit")
        yield Drawing(self._paint_chart)
        yield self.rows
        yield Drawing(self._paint_verdict, classes="fit")

    def begin(self) -> None:
        lesson = self.session.experiment.lesson
        self.variants, self.seeds = (lesson.variants, lesson.seeds) if lesson else ((), 1)
        self.rows.items, self.rows.index = (), 0

    def tick(self) -> bool:
        report = self.jobs.latest(SweepReport)
        rows, before = report.rows if report else (), self.rows.items
        self.rows.items = rows
        return super().tick() or rows is not before

    def space(self) -> Action:
        if self.jobs.running(Sweep):
            return "pause", lambda: self.jobs.cancel(Sweep)
        if not self.variants or self.session.training:
            return self.train_there()
        sweep = self._sweep()
        report = self.jobs.latest(SweepReport)
        if report and self.jobs.asked(sweep):
            if report.done:
                return "", lambda: self.session.say(
                    "All done. Enter opens a row's run; n is the next lesson."
                )
            return "continue", lambda: self.jobs.start(sweep)
        return "compare", lambda: self.jobs.start(sweep)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action == "ask_grid" or bool(self.rows.items)

    def action_move(self, rows: int) -> None:
        self.rows.scroll_lines(rows)

    def action_open(self) -> None:
        if (row := self.rows.current) and row.run_dirs:
            self.session.look_at(RunHistory(RunFolder.open(row.run_dirs[0])))
            self.show("train")

    def action_ask_grid(self) -> None:
        self.app.push_screen(Question("Vary which settings?", self.grid_text, self._use_grid, GRID_HELP))

    def _use_grid(self, text: str) -> None:
        parts = re.split(r"\s+(?=[\w.]+=)", text.strip())
        seeds = next((part.removeprefix("seeds=") for part in parts if part.startswith("seeds=")), "1")
        if not re.fullmatch(r"[1-9][0-9]{0,2}", seeds):
            raise UserError("seeds must be a whole number from 1 to 999.")
        if not (vary := [part for part in parts if part and not part.startswith("seeds=")]):
            raise UserError(f"Name a setting and its values, as in {EXAMPLE}.")
        variants = grid(vary)
        for _, values in variants:
            self.session.config.with_values(values)
        self.variants, self.seeds, self.grid_text = variants, int(seeds), text
        self.jobs.forget(Sweep)
        self.jobs.start(self._sweep())

    def _sweep(self) -> Sweep:
        experiment, history = self.session.experiment, self.session.history
        report = self.jobs.latest(SweepReport)
        # Looking at one of the sweep's own runs must not make that run the base of a new sweep.
        if not (report and history and report.sweep_dir in history.run.path.parents):
            self._base = self.session.config
        return Sweep(self._base, experiment.name, self.variants, self.seeds)

    def _paint_chart(self, width: int, height: int) -> Lines:
        if self.rows.items:
            return self.overlay([row.run_dirs[0] for row in self.rows.items], width, height)
        hint = "Press `v` to choose settings to vary, such as the context."
        if self.variants:
            labels = "; ".join(one_line(label).replace("`", "'") for label, _ in self.variants[:12])
            hint = f"Press `space` to train and compare:\n{labels}"
        return self.waiting(Sweep, hint, width, height)

    def _paint_rows(self, rows: Sequence[SweepRow], width: int) -> Lines:
        accuracy = any(row.val_accuracy_mean is not None for row in self.rows.items)
        headings = ("", "variant", "validation", "accuracy" if accuracy else "train", "params", "")
        cells = [
            (
                mark(self.rows.items.index(row)),
                one_line(row.label),
                Text.assemble((figure(row.val_loss_mean), "bold"), (_spread(row), MUTED)),
                figure(row.val_accuracy_mean if accuracy else row.train_loss_mean),
                compact(row.parameters) if row.parameters else "–",
                _standing(row, width),
            )
            for row in rows
        ]
        return table(headings, cells, "><>>><", width)

    def _paint_verdict(self, width: int, screen_height: int) -> Lines:
        if (row := self.rows.current) is None or (screen_height < 30 and len(self.rows.items) > 4):
            return []
        history = self._histories.get(row.run_dirs[0])
        lines = verdict_lines(history, width)[:2] if history else []
        return [Text()] * (screen_height >= 32) + lines + [Text()] * (2 - len(lines))


def _spread(row: SweepRow) -> str:
    return "" if row.val_loss_std is None else f" ±{figure(row.val_loss_std)}"


def _standing(row: SweepRow, width: int) -> Text:
    if (ended := row.finished + row.diverged) < len(row.run_dirs):
        return Text(f"{ended}/{len(row.run_dirs)} done", MUTED)
    style = BAD if row.diverged else f"bold {GOOD}" if row.comparison == "best" else ""
    words = row.comparison
    if width < 90:
        words = words.replace(", seed noise unknown", " (one seed)").replace("seed noise", "noise")
    return Text(one_line(words), style)
