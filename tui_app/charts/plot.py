"""Axes, a legend row, and things drawn between them. Any floats and any size are fine."""

import math
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from tui_app.charts.axis import Axis
from tui_app.charts.canvas import Canvas
from tui_app.charts.palette import FAINT, MUTED
from tui_app.charts.strokes import stroke

Points = Iterable[tuple[float, float]]
BACKDROP = " ·╌┊"  # what a label may cover


class Plot(Canvas):
    def __init__(self, width: int, height: int, x: Axis, y: Axis) -> None:
        super().__init__(width, height)
        self.x, self.y = x, y
        self.rows = max(1, height - 3)  # below the legend; above the axis and its labels
        y_ticks = y.ticks(self.rows // 3 + 2)
        self.left = max([4, *(len(label) for _, label in y_ticks)]) + 1
        self.columns = max(1, width - self.left)
        self._draw_axes(y_ticks)

    def _draw_axes(self, y_ticks: list[tuple[float, str]]) -> None:
        bottom = self.rows + 1
        for row in range(1, bottom):
            self.put(self.left - 1, row, "│", FAINT)
        self.put(self.left - 1, bottom, "└" + "─" * self.columns, FAINT)
        for value, label in y_ticks:
            if (tick_row := self.row(value)) is not None:
                self.put(self.put(0, tick_row, label.rjust(self.left - 1), MUTED), tick_row, "┤", FAINT)
        for value, label in self.x.ticks(self.columns // 9):
            if (column := self.column(value)) is not None:
                self.put(column, bottom, "┬", FAINT)
                start = min(column - len(label) // 2, self.width - len(label))
                if self.is_free(start - 1, bottom + 1, len(label) + 1):
                    self.put(start, bottom + 1, label, MUTED)

    def column(self, x: float) -> int | None:
        share = self.x.share(x)
        return self.left + min(int(share * self.columns), self.columns - 1) if 0 <= share <= 1 else None

    def row(self, y: float) -> int | None:
        share = self.y.share(y)
        return self.rows - min(int(share * self.rows), self.rows - 1) if 0 <= share <= 1 else None

    def line(self, points: Points, style: str) -> None:
        """Where the line is above the scale, or not a number, an arrow at the top says so."""
        inside = [(x, y) for x, y in points if self.column(x) is not None]
        shares = [1.01 if math.isnan(y) else self.y.share(y) for _, y in inside]
        xs, ys = [self.x.share(x) for x, _ in inside], [min(max(share, 0), 1) for share in shares]
        for row, characters in enumerate(stroke(xs, ys, self.columns, self.rows), 1):
            for column, character in enumerate(characters, self.left):
                if character != " ":
                    self.put(column, row, character, style)
        for (x, _), share in zip(inside, shares, strict=True):
            if share > 1:
                self.put(self.column(x) or 0, 1, "▲", style)

    def dots(self, points: Points, symbol: str, style: str) -> None:
        for x, y in points:
            column, row = self.column(x), self.row(y)
            if column is not None and row is not None:
                self.put(min(column, self.width - cell_len(symbol)), row, symbol, style)

    def level(self, y: float, style: str) -> None:
        if (row := self.row(y)) is not None:
            self.put(self.left, row, "╌" * self.columns, style)

    def name_level(self, y: float, label: str, style: str) -> None:
        """Call this last: the label goes where nothing else was drawn, as far right as it can."""
        if (row := self.row(y)) is not None:
            starts = range(self.width - cell_len(label) - 2, self.left - 1, -2)
            self._label([(column, r) for r in (row, row - 1) if r for column in starts], f" {label} ", style)

    def upright(self, x: float, style: str, symbol: str = "┊") -> None:
        if (column := self.column(x)) is not None:
            for row in range(1, self.rows + 1):
                self.put(column, row, symbol, style)

    def name_upright(self, x: float, label: str, style: str) -> None:
        if (column := self.column(x)) is not None:
            starts = [start for start in (column + 1, column - cell_len(label)) if start >= self.left]
            self._label(
                [(start, row) for row in (*range(2, self.rows + 1), 1) for start in starts], label, style
            )

    def _label(self, places: Sequence[tuple[int, int]], label: str, style: str) -> None:
        for column, row in places:
            if self.is_free(column, row, cell_len(label), BACKDROP):
                self.put(column, row, label, style)
                return

    def legend(self, entries: Sequence[tuple[str, str]]) -> None:
        """Text and style for each entry, the most important first: those that do not fit are left out."""
        column = self.left
        for text, style in entries:
            if column + cell_len(text) <= self.width:
                column = self.put(column, 0, text, style) + 2
