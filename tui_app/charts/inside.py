"""Charts of a model's internals: embeddings, histograms, update ratios and probability bars."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

from rich.cells import cell_len
from rich.text import Text

from engine.pictures import Histogram
from tui_app.charts.canvas import MUTED, REFERENCE, TRAIN, VALIDATION
from tui_app.charts.loss import mark_line, run_mark
from tui_app.charts.plot import Axis, Plot
from tui_app.text import brief, token_label

VOWELS = frozenset("aeiouAEIOU")
VOWEL_STYLE = f"bold reverse {VALIDATION}"
RISING = " ▁▂▃▄▅▆▇█"
WIDENING = " ▏▎▍▌▋▊▉█"
END_WIDTH = 6
USUAL_UPDATE, SMALLEST_UPDATE = 1e-3, 1e-7
NEARBY = ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (2, 0), (-2, 0))


def bar(share: float, width: int) -> str:
    eighths = round(8 * width * _clamped(share))
    return ("█" * (eighths // 8) + WIDENING[eighths % 8].strip()).ljust(width)


def scatter_chart(points: Sequence[tuple[str, float, float]], title: str, width: int, height: int) -> Text:
    """Plot each token's label at its position, or right beside it if that place is taken."""
    x_axis, y_axis = Axis((p[1] for p in points), margin=0.05), Axis((p[2] for p in points), margin=0.05)
    plot = Plot(width, height, x_axis, y_axis)
    letters = {token for token, *_ in points if len(token) == 1}
    vowels = VOWELS & letters if len(letters) > len(points) / 2 else frozenset()  # "a" and "I" are words too
    for token, x, y in sorted(points, key=lambda point: point[0] not in vowels):
        column, row, label = plot.column(x), plot.row(y), token_label(token)
        if column is None or row is None:
            continue
        gap = len(label) > 1  # Words need a space between them.
        column = min(column, width - cell_len(label) - gap)
        for right, down in NEARBY:
            is_inside = row + down > 0 and column + right >= plot.left
            if is_inside and plot.is_free(column + right - gap, row + down, cell_len(label) + 2 * gap):
                plot.put(column + right, row + down, label, VOWEL_STYLE if token in vowels else TRAIN)
                break
    plot.legend([(title, MUTED), ("vowels", VOWEL_STYLE)] if vowels else [(title, MUTED)])
    return plot.text()


def histogram_rows(histogram: Histogram, width: int, height: int, style: str = TRAIN) -> list[Text]:
    """Draw a histogram. The ends of its bottom row are labelled with the minimum and the maximum."""
    low, high = (brief(edge) for edge in (histogram.edges[0], histogram.edges[-1]))
    counts, columns = histogram.counts, max(1, width - 2 * END_WIDTH)
    firsts = [column * len(counts) // columns for column in range(columns + 1)]
    bars = [max(counts[first : max(first + 1, end)]) for first, end in pairwise(firsts)]
    eighths = [math.ceil(8 * height * count / max(1, *counts)) for count in bars]
    rows = []
    for level in reversed(range(height)):
        left, right = ("", "") if level else (low, high)
        drawn = "".join(RISING[min(8, max(0, each - 8 * level))] for each in eighths)
        rows.append(Text.assemble((f"{left} ".rjust(END_WIDTH), MUTED), (drawn, style), (f" {right}", MUTED)))
    return rows


def updates_chart(
    series: Mapping[str, Sequence[tuple[int, float]]], steps: int, width: int, height: int
) -> Text:
    """Plot each layer's update-to-weight ratio. The layer at index i is marked with `run_mark(i)`."""
    ratios = [ratio for points in series.values() for _, ratio in points if ratio > SMALLEST_UPDATE]
    plot = Plot(width, height, Axis([0, steps]), Axis([USUAL_UPDATE, *ratios], log=True, margin=0.08))
    plot.level(USUAL_UPDATE, REFERENCE)
    for index, points in enumerate(series.values()):
        plot.line(points, run_mark(index)[1])
    for index, points in enumerate(series.values()):
        mark_line(plot, list(points), *run_mark(index), (index + 1) / (len(series) + 1))
    plot.name_level(USUAL_UPDATE, "usual for SGD", REFERENCE)
    plot.legend([("update/weights by step", MUTED)])
    return plot.text()


def _clamped(share: float) -> float:
    return min(share, 1.0) if share > 0 else 0.0
