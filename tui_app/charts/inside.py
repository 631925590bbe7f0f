"""Pictures of a model's insides: embeddings, histograms, heatmaps and bars."""

import math
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from engine.events import Heatmap, Histogram
from tui_app.charts.axis import Axis
from tui_app.charts.canvas import Canvas
from tui_app.charts.palette import FAINT, MUTED, TRAIN, VALIDATION
from tui_app.charts.plot import Plot
from tui_app.text import one_line, token_label

VOWELS = frozenset("aeiouAEIOU")
VOWEL_STYLE = f"bold reverse {VALIDATION}"
RISING = " ▁▂▃▄▅▆▇█"
WIDENING = " ▏▎▍▌▋▊▉█"
SHADES = ((0.5, "█"), (0.25, "▓"), (0.1, "▒"), (0.03, "░"), (0.005, "·"))
NEARBY = ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (2, 0), (-2, 0))


def bar(share: float, width: int) -> str:
    eighths = round(8 * width * _unit(share))
    return ("█" * (eighths // 8) + WIDENING[eighths % 8].strip()).ljust(width)


def scatter_chart(points: Sequence[tuple[str, float, float]], title: str, width: int, height: int) -> Text:
    """Each token at its place, or right beside it when another is there already."""
    x_axis, y_axis = Axis((p[1] for p in points), margin=0.05), Axis((p[2] for p in points), margin=0.05)
    plot = Plot(width, height, x_axis, y_axis)
    for token, x, y in sorted(points, key=lambda point: point[0] not in VOWELS):
        column, row, label = plot.column(x), plot.row(y), token_label(token)
        if column is None or row is None:
            continue
        column = min(column, width - cell_len(label))
        for right, down in NEARBY:
            if row + down > 0 and column + right >= plot.left:  # noqa: SIM102
                if plot.is_free(column + right, row + down, cell_len(label)):
                    plot.put(column + right, row + down, label, VOWEL_STYLE if token in VOWELS else TRAIN)
                    break
    plot.legend([(title, MUTED), ("vowels", VOWEL_STYLE)])
    return plot.text()


def histogram_chart(histogram: Histogram, width: int, height: int) -> Text:
    canvas = Canvas(width, height)
    canvas.put(0, 0, one_line(histogram.title), "bold")
    canvas.put(0, 1, one_line(histogram.note), VALIDATION)
    counts, rows = histogram.counts, height - 4
    tallest = max([1, *counts])
    for column in range(width if counts else 0):
        first = column * len(counts) // width
        count = max(counts[first : max(first + 1, (column + 1) * len(counts) // width)])
        eighths = math.ceil(8 * rows * count / tallest)
        for level in range(min(rows, math.ceil(eighths / 8))):
            canvas.put(column, rows + 1 - level, RISING[min(8, eighths - 8 * level)], TRAIN)
    canvas.put(0, height - 2, "▔" * width, FAINT)
    if histogram.edges:
        low, high = histogram.edges[0], histogram.edges[-1]
        for share in (0, 0.5, 1):
            label = f"{low + share * (high - low):.3g}"
            canvas.put(round(share * (width - len(label))), height - 1, label, MUTED)
    return canvas.text()


def heatmap_chart(heatmap: Heatmap, width: int) -> Text:
    """As tall as it has rows. Denser shades are likelier, so it reads without colour."""
    rows = [token_label(label) for label in heatmap.rows]
    left = min(10, max([1, *map(cell_len, rows)])) + 1
    room = (width - left) // max(1, len(heatmap.columns))
    cell = max(1, min(room, 4 if len(heatmap.columns) < 20 else 3))
    canvas = Canvas(width, len(rows) + 1)
    for index, label in enumerate(heatmap.columns):
        canvas.put(left + index * cell, 0, set_cell_size(token_label(label), cell), MUTED)
    for row, (label, values) in enumerate(zip(rows, heatmap.values, strict=True), 1):
        canvas.put(0, row, set_cell_size(label, left - 1), MUTED)
        canvas.put(left, row, "".join(_shade(value, cell) for value in values[:width]), TRAIN)
    return canvas.text()


def shade_key() -> Text:
    return Text("  ").join(
        Text.assemble((shade, TRAIN), (f" {least:.1%}".replace(".0", ""), MUTED))
        for least, shade in SHADES[::-1]
    )


def _shade(probability: float, width: int) -> str:
    shade = next((shade for least, shade in SHADES if probability >= least), " ")
    return shade.ljust(width) if shade == "·" else shade * width


def _unit(share: float) -> float:
    return min(share, 1.0) if share > 0 else 0.0
