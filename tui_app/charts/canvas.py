"""A grid of terminal cells to draw on, and the colours that the charts share."""

from itertools import groupby

from rich.cells import cell_len
from rich.text import Text

TRAIN = "cyan"
VALIDATION = "yellow"
REFERENCE = "magenta"
GOOD = "green"
BAD = "red"
ACCENT = "blue"
FAINT = "bright_black"
PLAIN = "white"  # Themes map this to the normal text colour.
MUTED = "dim"
SERIES = (TRAIN, VALIDATION, REFERENCE, GOOD, BAD, ACCENT)


class Canvas:
    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = max(0, width), max(0, height)
        # The cell that a wide character spills into holds an empty string.
        self._cells = [[" "] * self.width for _ in range(self.height)]
        self._styles = [[""] * self.width for _ in range(self.height)]

    def put(self, column: int, row: int, text: str, style: str = "") -> int:
        """Write the part of one line that fits, and return the column after it."""
        if not 0 <= row < self.height:
            return column
        cells, styles = self._cells[row], self._styles[row]
        for character in text:
            end = column + cell_len(character)
            if 0 <= column < end <= self.width:
                if not cells[column]:
                    cells[column - 1] = " "
                if end < self.width and not cells[end]:
                    cells[end] = " "
                cells[column:end] = [character, ""][: end - column]
                styles[column:end] = [style] * (end - column)
            column = end
        return column

    def is_free(self, column: int, row: int, length: int, blank: str = " ") -> bool:
        """Say whether these cells are on the canvas, and hold only characters from `blank`."""
        inside = 0 <= row < self.height and column >= 0 and column + length <= self.width
        return inside and all(cell and cell in blank for cell in self._cells[row][column : column + length])

    def text(self) -> Text:
        text = Text(no_wrap=True, overflow="crop")
        for row, (cells, styles) in enumerate(zip(self._cells, self._styles, strict=True)):
            if row:
                text.append("\n")
            start = 0
            for style, run in groupby(styles):
                end = start + len(list(run))
                text.append("".join(cells[start:end]), style or None)
                start = end
        return text
