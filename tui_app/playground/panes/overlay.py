"""The base class of the panes that draw several runs in one chart."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from rich.text import Text
from textual.binding import Binding

from engine.errors import UserError
from engine.runs.folder import RunFolder
from engine.runs.history import RunHistory, Unit
from tui_app.charts.canvas import VALIDATION
from tui_app.charts.loss import overlay_chart, run_mark
from tui_app.playground.panes.pane import Pane
from tui_app.playground.widgets.lines import Lines, split, wrap

MOST_DRAWN = 12
REFRESH_SECONDS = 0.5
CURVE_KEY = Binding("g", "switch_curves", "train/val", tooltip="Overlay training or validation curves")
AXIS_KEY = Binding("X", "switch_axis", "x axis", tooltip="Draw against steps, tokens or seconds")
UNITS: tuple[Unit, ...] = get_args(Unit)


class OverlayPane(Pane):
    shows_validation = True
    unit = UNITS[0]
    _histories: dict[Path, RunHistory | None] = {}  # noqa: RUF012 (replaced, never changed)
    _refreshed_at = 0.0

    def action_switch_curves(self) -> None:
        self.shows_validation = not self.shows_validation

    def action_switch_axis(self) -> None:
        self.unit = UNITS[(UNITS.index(self.unit) + 1) % len(UNITS)]

    def histories(self, run_dirs: Sequence[Path | None]) -> list[RunHistory | None]:
        """Return each run's history, or None if it is missing or unreadable. Other runs leave the cache."""
        self._histories = {path: self._histories.get(path) or _read(path) for path in run_dirs if path}
        return [self._histories[path] if path else None for path in run_dirs]

    def tick(self) -> bool:
        if time.monotonic() < self._refreshed_at + REFRESH_SECONDS:
            return False
        self._refreshed_at = time.monotonic()
        try:
            return sum(history.refresh() for history in self._histories.values() if history) > 0
        except (UserError, OSError):
            self._histories = {}
            return True

    def overlay(
        self, run_dirs: Sequence[Path | None], width: int, height: int, *, bits: bool = False
    ) -> Lines:
        """Chart the runs together. `bits` says that they can all be compared in bits per character."""
        histories = self.histories(run_dirs[:MOST_DRAWN])
        warning: Lines = []
        comparison_keys = {history.status.yardstick for history in histories if history} - {""}
        if len(comparison_keys) > 1 and not (bits and self.shows_validation):
            warning = wrap("Different data or tokens: these scores cannot be ranked.", width, VALIDATION)
        rows = height - len(warning)
        chart = overlay_chart(
            histories, width, rows, validation=self.shows_validation, bits=bits, unit=self.unit
        )
        return split(chart) + warning


def mark(index: int) -> Text:
    """Return the symbol that stands for a run, both in a table and on its curve."""
    symbol, style = run_mark(index)
    return Text(symbol if index < MOST_DRAWN else "", f"bold {style}")


def _read(path: Path) -> RunHistory | None:
    try:
        return RunHistory(RunFolder.open(path))
    except (UserError, OSError):
        return None
