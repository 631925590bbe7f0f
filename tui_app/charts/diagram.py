"""Draw a model as a chain of boxes, one for each layer. A long chain wraps onto further rows."""

import math
from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from engine.pictures import Box
from tui_app.charts.canvas import ACCENT, FAINT, MUTED, TRAIN, VALIDATION, Canvas
from tui_app.text import one_line

ARROW = "→"
TALLEST = 15  # A box is at most this many lines high.


def shape_of(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


def box_label(box: Box, boxes: Sequence[Box]) -> str:
    return one_line(_short_name(box, boxes)) + (f" ×{box.repeats}" if box.repeats > 1 else "")


def _short_name(box: Box, boxes: Sequence[Box]) -> str:
    """Return the shortest ending of a box's dotted name that no other box has."""
    parts = box.name.split(".")
    if parts[-1] == "+":
        return "sum"
    for length in range(1, len(parts)):
        ending = parts[-length:]
        if not ending[0].isdecimal() and sum(each.name.split(".")[-length:] == ending for each in boxes) == 1:
            return ".".join(ending)
    return parts[-1] if len(parts) > 2 and not parts[-1].isdecimal() else box.name


def diagram_lines(boxes: Sequence[Box], width: int, height: int) -> list[Text]:
    """Draw each box with its name, output shape and parameter count, using the widest spacing that fits."""
    for padding, gap in ((3, 1), (1, 1), (1, 0), (0, 0)):
        rows = _rows(boxes, width, padding)
        if len(rows) * (3 + gap) - gap <= height and (len(rows) == 1 or padding < 3):
            break
    available = min(TALLEST, (height + gap) // len(rows) - gap)
    tallest = max(3, available if available % 2 else available - 1)  # An odd height has a middle row.
    widest = max(math.log(box.shape[-1]) if box.shape else 0 for box in boxes) or 1
    canvas = Canvas(width, len(rows) * (tallest + gap) - gap)
    arrow = ARROW.center(3 if padding else 1)
    for number, row in enumerate(rows):
        used = sum(inner + 2 for *_, inner in row) + len(arrow) * len(row)
        x = max(0, (width - used) // 2) if len(rows) == 1 else 0
        middle = number * (tallest + gap) + tallest // 2
        for box, name, inner in row:
            share = (math.log(box.shape[-1]) / widest) ** 2 if box.shape else 0
            _draw_box(canvas, box, name, x, middle, inner, reach=max(1, round(share * (tallest // 2))))
            x = canvas.put(x + inner + 2, middle, "" if box is boxes[-1] else arrow, MUTED)
    return list(canvas.text().split("\n", allow_blank=True))


def _draw_box(canvas: Canvas, box: Box, name: str, x: int, middle: int, inner: int, reach: int) -> None:
    """Draw a box that extends `reach` rows above and below `middle`. A wider layer gets a taller box."""
    style = VALIDATION if box.repeats > 1 else ACCENT if box.parameters else FAINT
    for y in range(-reach, reach + 1):
        left, fill, right = "╭─╮" if y == -reach else "╰─╯" if y == reach else "│ │"
        canvas.put(x, middle + y, left + fill * inner + right, style)
    labels = [(name, "bold"), (shape_of(box.shape), TRAIN), (_parameter_label(box), MUTED)]
    for y, (text, text_style) in enumerate(labels, -1):
        canvas.put(x + 1 + (inner - cell_len(text)) // 2, middle + y, text, text_style)


def _parameter_label(box: Box) -> str:
    return f"{box.parameters:,}" if box.parameters else ""


def _rows(boxes: Sequence[Box], width: int, padding: int) -> list[list[tuple[Box, str, int]]]:
    """Wrap the boxes into rows. Each entry is a box, its label and its inner width."""
    rows: list[list[tuple[Box, str, int]]] = [[]]
    used = 0
    for box in boxes:
        name = box_label(box, boxes)
        inner = max(map(cell_len, (name, shape_of(box.shape), _parameter_label(box)))) + 2 * padding
        needed = inner + 2 + (3 if padding else 1)
        if rows[-1] and used + needed > width:
            rows.append([])
            used = 0
        rows[-1].append((box, name, inner))
        used += needed
    return rows
