"""Draw a matrix as a heatmap, with a scale and a cursor. A terminal without colour gets shaded characters."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from rich.cells import cell_len, set_cell_size
from rich.text import Text

from engine.pictures import Heatmap
from tui_app.charts.canvas import MUTED, TRAIN, Canvas
from tui_app.text import brief, token_label

Cursor = tuple[int, int]  # row and column
LEVELS = 15  # The number of colours is odd, so that zero gets the middle one.
# These colour maps are keyed by whether the theme is dark. RISING is sequential, and SIGNED is diverging.
RISING = {
    True: ("#1b2133", "#2a5f8f", "#2fae9b", "#c9e265", "#fff7c2"),
    False: ("#f1efe6", "#a9d8c8", "#3b9bb5", "#27509b", "#10174d"),
}
SIGNED = {
    True: ("#9cc4ff", "#3d6cc0", "#1f2433", "#c0702a", "#ffd089"),
    False: ("#1c449f", "#8fb0e6", "#f1efe6", "#eab173", "#a34a00"),
}
CURSOR_COLOUR, CURSOR_STYLE = "#ff3ea5", "bold reverse"
SHADES = ((0.5, "█"), (0.25, "▓"), (0.1, "▒"), (0.03, "░"), (0.005, "·"))  # (least probability, shade)
SIGNED_SHADES = "▼-- ++▲"
WIDEST_CELL, WIDEST_LABEL = 7, 9


@dataclass(frozen=True)
class Look:
    has_colour: bool = True
    is_dark: bool = True


def heatmap_lines(
    heatmap: Heatmap, width: int, height: int, look: Look, cursor: Cursor | None = None
) -> list[Text]:
    """Draw the column names, and below them as much of the matrix around the cursor as fits."""
    rows, columns = [token_label(label) if label else "" for label in heatmap.rows], heatmap.columns
    room = max(1, height - 1)
    # If the rows do not fit, each character shows two of them, in its upper and lower halves.
    is_halved = look.has_colour and len(rows) > room
    label_width = min(WIDEST_LABEL, max([0, *map(cell_len, rows)]))
    left = (label_width + 1) * (2 if is_halved else 1)
    cell = max(1, min(WIDEST_CELL, (width - left) // max(1, len(columns))))
    # A cell's height is counted in half lines. Taller cells keep a small matrix roughly square.
    tall = 1 if is_halved else 2 * max(1, min(max(2, cell // 2), room // max(1, len(rows))))
    at = clamped(cursor or (0, 0), heatmap)
    row_range = _visible_range(at[0], len(rows), 2 * room // tall)
    column_range = _visible_range(at[1], len(columns), (width - left) // cell)
    canvas = Canvas(width, 1 + math.ceil(len(row_range) * tall / 2))

    for column in sorted(column_range, key=lambda column: not cursor or column != at[1]):
        label, x = token_label(columns[column]), left + (column - column_range.start) * cell
        label = label if label.isdecimal() else set_cell_size(label, max(2, cell)).rstrip()
        gap = len(label) > 1 or (label.isdecimal() and cell == 1)
        if canvas.is_free(x - gap, 0, cell_len(label) + 2 * gap) or cell_len(label) < cell:
            canvas.put(x, 0, label, CURSOR_STYLE if cursor and column == at[1] else MUTED)
    for n, row in enumerate(row_range):
        x = label_width + 1 if is_halved and n % 2 else 0
        style = CURSOR_STYLE if cursor and row == at[0] else MUTED
        canvas.put(x, 1 + n * tall // 2, set_cell_size(rows[row], label_width), style)

    values = heatmap.values[row_range.start : row_range.stop, column_range.start : column_range.stop]
    is_in_view = cursor and at[0] in row_range and at[1] in column_range
    mark = (at[0] - row_range.start, at[1] - column_range.start) if is_in_view else None
    cells = _cells(heatmap, values, look)
    if mark and is_halved:  # Half a character cannot hold a symbol, so the cursor is a colour.
        cells[mark[0]][mark[1]] = CURSOR_COLOUR
    halves = [row for row in cells for _ in range(tall)]
    for y in range(0, len(halves), 2):
        lower = halves[y + 1] if y + 1 < len(halves) else [""] * len(column_range)
        for x, (top, bottom) in enumerate(zip(halves[y], lower, strict=True)):
            symbol, style = _two_colours(top, bottom) if look.has_colour else (top, TRAIN)
            filled = symbol.ljust(cell, " " if symbol == "·" else symbol)
            canvas.put(left + x * cell, 1 + y // 2, filled, style)
    if look.has_colour and not is_halved and cell >= 6:
        for (y, x), value in np.ndenumerate(values):
            if under := cells[y][x]:
                text = f"{value:.0%}" if heatmap.are_probabilities else brief(float(value))
                text = text.rjust(cell - 2)[: cell - 1]
                canvas.put(left + x * cell + 1, 1 + y * tall // 2, text, f"{_ink(under)} on {under}")
    if mark and not is_halved:
        under = cells[mark[0]][mark[1]]
        style = f"bold {CURSOR_COLOUR} on {under}" if look.has_colour and under else CURSOR_STYLE
        canvas.put(left + mark[1] * cell, 1 + mark[0] * tall // 2, "◆", style)
    return list(canvas.text().split("\n", allow_blank=True))


def scale(heatmap: Heatmap, look: Look) -> Text:
    if heatmap.are_probabilities and not look.has_colour:
        shades = (
            Text.assemble((shade, TRAIN), (f" {least:.1%}".replace(".0", ""), MUTED))
            for least, shade in SHADES[::-1]
        )
        return Text(" ").join(shades)
    ramp = _ramp((RISING if heatmap.are_probabilities else SIGNED)[look.is_dark])
    swatches = [("█", colour) for colour in ramp] if look.has_colour else [(SIGNED_SHADES, TRAIN)]
    if heatmap.are_probabilities:  # A square-root scale keeps small probabilities visible.
        lower, upper = swatches[: LEVELS // 2], swatches[LEVELS // 2 :]
        return Text.assemble(("0 ", MUTED), *lower, (" 25% ", MUTED), *upper, (" 100%", MUTED))
    largest = _largest_magnitude(heatmap)
    return Text.assemble((f"{brief(-largest)} ", MUTED), *swatches, (f" {brief(largest)}", MUTED))


def reading(heatmap: Heatmap, cursor: Cursor) -> Text:
    """Describe the cell under the cursor: its row, its column and its value."""
    row, column = clamped(cursor, heatmap)
    value = float(heatmap.values[row, column])
    place = ", ".join(token_label(name) for name in (heatmap.rows[row], heatmap.columns[column]) if name)
    number = "nothing" if math.isnan(value) else f"{value:.4g}"
    shown = f"{value:.1%}" if heatmap.are_probabilities else number
    return Text.assemble((f"[{place}] ", MUTED), (shown, "bold"))


def clamped(cursor: Cursor, heatmap: Heatmap) -> Cursor:
    return max(0, min(cursor[0], len(heatmap.rows) - 1)), max(0, min(cursor[1], len(heatmap.columns) - 1))


def moved(cursor: Cursor, down: int, right: int, heatmap: Heatmap) -> Cursor:
    row, column = clamped(cursor, heatmap)
    return clamped((row + down, column + right), heatmap)


def _visible_range(index: int, size: int, room: int) -> range:
    first = max(0, min(index - room // 2, size - room))
    return range(first, min(size, first + max(0, room)))


def _largest_magnitude(heatmap: Heatmap) -> float:
    sizes = np.abs(heatmap.values[np.isfinite(heatmap.values)])
    return float(sizes.max(initial=0)) or 1.0


def _cells(heatmap: Heatmap, values: NDArray[np.float32], look: Look) -> list[list[str]]:
    """Return a colour or a shade for each value. A masked score, or any other non-finite value, is blank."""
    known = np.where(np.isfinite(values), values, 0).astype(np.float64)
    if heatmap.are_probabilities:
        shares = np.sqrt(known.clip(0, 1))
    else:
        shares = (known / _largest_magnitude(heatmap) + 1) / 2
    if look.has_colour:
        palette = np.array(_ramp((RISING if heatmap.are_probabilities else SIGNED)[look.is_dark]))
    else:
        palette = np.array(list(SIGNED_SHADES))
    cells = palette[np.rint(shares * (len(palette) - 1)).astype(int)]
    if heatmap.are_probabilities and not look.has_colour:
        cells = np.select([known >= least for least, _ in SHADES], [shade for _, shade in SHADES], " ")
    rows: list[list[str]] = np.where(np.isfinite(values), cells, "" if look.has_colour else " ").tolist()
    return rows


def _two_colours(top: str, bottom: str) -> tuple[str, str]:
    if top:
        return "▀", f"{top} on {bottom}" if bottom else top
    return ("▄", bottom) if bottom else (" ", "")


def _ink(background: str) -> str:
    """Choose black or white text, whichever is readable on this background."""
    red, green, blue = bytes.fromhex(background[1:])
    return "#000000" if 3 * red + 6 * green + blue > 1300 else "#ffffff"


@cache
def _ramp(stops: tuple[str, ...]) -> list[str]:
    """Interpolate a colour map's few colours to LEVELS of them."""
    channels = np.array([list(bytes.fromhex(stop[1:])) for stop in stops]).T
    mixed = [np.interp(np.linspace(0, 1, LEVELS), np.linspace(0, 1, len(stops)), each) for each in channels]
    return ["#" + bytes(map(round, colour)).hex() for colour in zip(*mixed, strict=True)]
