"""A text plot with axes and a legend. It accepts any size and any floats, including NaN and infinity."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby

from rich.cells import cell_len

from tui_app.charts.canvas import FAINT, MUTED, Canvas
from tui_app.text import compact

LIMIT = 1e100  # Values are clamped to this, so that no arithmetic on them overflows.
Points = Iterable[tuple[float, float]]
BACKDROP = " ·╌┊"  # A label may be drawn over these characters.


def stroke(xs: Sequence[float], ys: Sequence[float], width: int, height: int) -> list[str]:
    """Draw a line through points of the unit square, and return it as rows of braille characters.

    A NaN or a far-off point aborts the process inside plotext, so any point outside the square is dropped.
    """
    points = [
        (_dot(x, 2 * width), _dot(y, 4 * height))
        for x, y in zip(xs, ys, strict=True)
        if 0 <= x <= 1 and 0 <= y <= 1 and width > 0 and height > 0
    ]
    # Drawing a point is slow while training competes for the GIL, so keep only the ends of a flat stretch.
    corners: list[tuple[float, float]] = []
    for _, level in groupby(points, key=lambda point: point[1]):
        first, *rest = level
        corners += [first, *rest[-1:]]
    return _draw(tuple(corners), width, height) if corners else []


def _dot(share: float, dots: int) -> float:
    """Round a position to the middle of the braille dot that it falls in."""
    return (min(int(share * dots), dots - 1) + 0.5) / dots


@lru_cache(maxsize=32)
def _draw(points: tuple[tuple[float, float], ...], width: int, height: int) -> list[str]:
    import plotext  # This takes a tenth of a second, which the first frame should not wait for.

    figure = plotext.figure
    plotext.terminal.limit(False, False)
    figure.clear()
    figure.theme("colorless")
    figure.plot_size(width, height)
    figure.axes(False)
    for axis in "xy":
        ruler = figure.ruler(axis)
        ruler.frequency(0)
        ruler.alignment(lim="edge")
        ruler.lim(0, 1)
    signal = figure.signal(*map(list, zip(*points, strict=True)), marker="braille")
    signal.lines()
    figure.draw(signal)
    rows: list[str] = figure.build().string(colorless=True).splitlines()
    return rows


class Axis:
    """An axis that spans the finite `values`. `margin` is the fraction of that span added at each end."""

    def __init__(self, values: Iterable[float], *, log: bool = False, margin: float = 0.0) -> None:
        self.log = log
        scaled = [self._scaled(value) for value in values if math.isfinite(value) and (value > 0 or not log)]
        low, high = (min(scaled), max(scaled)) if scaled else (0.0, 1.0)
        if high - low <= 1e-9 * max(abs(low), abs(high), 1e-9):
            low, high = low - max(0.5, abs(low) / 10), high + max(0.5, abs(high) / 10)
        self._low, self._high = low - margin * (high - low), high + margin * (high - low)

    def _scaled(self, value: float) -> float:
        value = min(max(value, 1 / LIMIT if self.log else -LIMIT), LIMIT)
        return math.log10(value) if self.log else value

    def share(self, value: float) -> float:
        """Return a value's position, from 0 at the low end to 1 at the high end. NaN stays NaN."""
        return (self._scaled(value) - self._low) / (self._high - self._low)

    def ticks(self, most: int) -> list[tuple[float, str]]:
        """Return up to about `most` round values, each with its label."""
        most = max(2, most)
        if not self.log:
            values = _round_values(self._low, self._high, most)
        elif self._high - self._low < 0.7:
            values = _round_values(10**self._low, 10**self._high, most)
        else:
            decades = range(math.floor(self._low), math.ceil(self._high) + 1)
            for multiples in ((1, 2, 3, 5), (1, 3), (1,)):
                values = [
                    m * 10.0**d for d in decades for m in multiples if 0 <= self.share(m * 10.0**d) <= 1
                ]
                if len(values) <= most:
                    break
            values = values[:: math.ceil(len(values) / most) or 1]
        labels = [compact(value) for value in values]
        if len(set(labels)) < len(labels):  # A zoomed-in axis needs more digits.
            labels = [f"{value:,.10g}" for value in values]
        return list(zip(values, labels, strict=True))


def round_up(value: float) -> float:
    """Round up to the next of 1, 2, 5, 10, 20 and so on."""
    decade = 10.0 ** math.floor(math.log10(value))
    return next(multiple * decade for multiple in (1, 2, 5, 10, 20) if multiple * decade >= value)


def _round_values(low: float, high: float, most: int) -> list[float]:
    step = round_up((high - low) / most)
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]


class Plot(Canvas):
    def __init__(self, width: int, height: int, x: Axis, y: Axis) -> None:
        super().__init__(width, height)
        self.x, self.y = x, y
        self.rows = max(1, height - 3)  # The legend, the x axis and its labels take a row each.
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
        """Draw a line. An arrow at the top marks each point that is above the scale, or is NaN."""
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

    def level(self, y: float, style: str) -> None:  # a horizontal line
        if (row := self.row(y)) is not None:
            self.put(self.left, row, "╌" * self.columns, style)

    def name_level(self, y: float, label: str, style: str) -> None:
        """Label a horizontal line, as far right as there is free space. Call this after drawing the rest."""
        if (row := self.row(y)) is not None:
            starts = range(self.width - cell_len(label) - 2, self.left - 1, -2)
            self._label([(column, r) for r in (row, row - 1) if r for column in starts], f" {label} ", style)

    def upright(self, x: float, style: str, symbol: str = "┊") -> None:  # a vertical line
        if (column := self.column(x)) is not None:
            for row in range(1, self.rows + 1):
                self.put(column, row, symbol, style)

    def name_upright(self, x: float, label: str, style: str) -> None:
        if (column := self.column(x)) is not None:
            starts = [start for start in (column + 1, column - cell_len(label)) if start >= self.left]
            rows = (*range(2, self.rows + 1), 1)
            self._label([(start, row) for row in rows for start in starts], label, style)

    def _label(self, places: Sequence[tuple[int, int]], label: str, style: str) -> None:
        for column, row in places:
            if self.is_free(column, row, cell_len(label), BACKDROP):
                self.put(column, row, label, style)
                return

    def legend(self, entries: Sequence[tuple[str, str]]) -> None:
        """Write (text, style) entries above the plot. Put the most important first, since not all may fit."""
        column = self.left
        for text, style in entries:
            if column + cell_len(text) <= self.width:
                column = self.put(column, 0, text, style) + 2
