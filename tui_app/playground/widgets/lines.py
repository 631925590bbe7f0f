"""Functions that lay out styled lines. None parses Rich's markup, so a user's text is shown as it is."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from engine.text import visible
from tui_app.charts.canvas import ACCENT, MUTED

Lines = list[Text]
KEY = f"bold {ACCENT}"  # the style of a key's name in a hint
_CONSOLE = Console()  # Text.wrap needs a console, but never writes to it.


def wrap(text: str | Text, width: int, style: str = "") -> Lines:
    styled = Text(visible(text), style) if isinstance(text, str) else text
    return list(styled.wrap(_CONSOLE, max(2, width), overflow="fold")) if styled else []


def hanging(heading: Text, text: str | Text, width: int) -> Lines:
    """Wrap `text` to the right of its heading."""
    return beside([heading], heading.cell_len, wrap(text, width - heading.cell_len))


def with_keys(sentence: str, style: str = MUTED) -> Text:
    """Highlight the keys that stand in `backticks`. Never pass a user's text to this."""
    return Text.assemble(*((part, KEY if i % 2 else style) for i, part in enumerate(sentence.split("`"))))


def centred(text: str | Text, width: int, height: int) -> Lines:
    """Centre a message, such as the hint in an empty pane."""
    lines = wrap(with_keys(text) if isinstance(text, str) else text, min(width, 64))
    for line in lines:
        line.rstrip()
        line.pad_left((width - line.cell_len) // 2)
    return [Text()] * ((height - len(lines)) // 2) + lines


def fitted(text: Text, width: int) -> Text:
    """Return a copy that is cut or padded to exactly this width."""
    line = text.copy()
    line.truncate(max(1, width), overflow="ellipsis", pad=True)
    return line


def ending(text: str, width: int) -> str:
    """Cut a text from the left, so that its end fits in the width."""
    return text if cell_len(text) <= width else "…" + set_cell_size(text[::-1], max(0, width - 1))[::-1]


def spread(left: Text, right: Text, width: int) -> Text:
    """Put one text at the left edge and the other at the right. The left one is cut if need be."""
    left = left.copy()
    left.rstrip()
    return Text.assemble(fitted(left, width - right.cell_len - 1), " ", right)


def beside(left: Iterable[Text], left_width: int, right: Iterable[Text]) -> Lines:
    return [Text.assemble(fitted(a, left_width), b) for a, b in zip_longest(left, right, fillvalue=Text())]


def table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]], aligns: str, width: int) -> Lines:
    """Draw a table. `aligns` has < or > for each column. If it is too wide, the widest < column shrinks."""
    cells = [[Text(heading, MUTED) for heading in headings]]
    cells += [[Text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [min(width, max(cell.cell_len for cell in column)) for column in zip(*cells, strict=True)]
    flexible = [index for index, align in enumerate(aligns) if align == "<"]
    for _ in range(sum(widths) + 2 * (len(widths) - 1) - width if flexible else 0):
        widths[max(flexible, key=widths.__getitem__)] -= 1
    return [
        Text("  ").join(
            fitted(cell, size) if align == "<" else Text.assemble(" " * (size - cell.cell_len), cell)
            for cell, size, align in zip(row, widths, aligns, strict=True)
        )
        for row in cells
    ]


def split(text: Text) -> Lines:
    return list(text.split("\n", allow_blank=True))
