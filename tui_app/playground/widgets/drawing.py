"""A widget that shows the lines that a function (its painter) returns, and redraws only changed ones."""

from collections.abc import Callable
from functools import lru_cache
from itertools import zip_longest

from rich.console import Console
from rich.style import Style
from rich.text import Span, Text
from textual import events
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from tui_app.charts.canvas import MUTED
from tui_app.charts.heatmap import Look
from tui_app.playground.themes import AsciiFilter
from tui_app.playground.widgets.lines import Lines, spread

Painter = Callable[[int, int], Lines]  # A painter takes a width and a height.
BLANK = Text()


@lru_cache(maxsize=2048)
def _strip(
    console: Console, plain: str, own: str | Style, spans: tuple[Span, ...], width: int, base: Style
) -> Strip:
    """Render a line. The cache makes a line that was drawn before almost free."""
    segments = Text(plain, spans=list(spans)).render(console)
    return Strip(segments).apply_style(base + console.get_style(own)).adjust_cell_length(width, base)


class Drawing(Widget):
    """A widget that shows its painter's lines, and scrolls if there are too many.

    With the CSS class `fit`, it is as tall as its lines instead, and its painter is given the screen's
    height. With `depends`, it is repainted only when that function's result changes, because every redraw
    slows training.
    """

    ALLOW_SELECT = False

    def __init__(
        self,
        painter: Painter,
        *,
        depends: Callable[[], object] | None = None,
        id: str | None = None,
        classes: str | None = None,
    ) -> None:
        super().__init__(id=id, classes=classes)
        self.auto_links = False
        self.top = 0  # the index of the first line in view
        self._painter = painter
        self._depends, self._painted_inputs = depends, object()
        self._lines: Lines = []
        self._painted_size = Size()
        self._backdrop = (0, Style())  # the widget's width and base style, saved for `render_line`

    def repaint(self) -> None:
        before = self._lines
        if not self.size.width and not self.has_class("fit"):  # The widget has no place yet.
            self._painted_size = Size()
            return
        if self._depends and self._painted_inputs == self._inputs():
            return
        if self.has_class("fit"):
            self._paint(Size(self._painted_size.width, self.app.size.height))
            if len(before) != len(self._lines):
                self.refresh(layout=True)
                return
        else:
            self._paint(self.size)
        for row, (old, new) in enumerate(zip_longest(before, self._lines)):
            if old is None or new is None or old != new or old.style != new.style:
                self.refresh(Region(0, row, self.size.width, 1))

    def scroll_lines(self, rows: int) -> None:
        self.top += rows

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        if self._painted_size != (width, viewport.height):
            self._paint(Size(width, viewport.height))
        return len(self._lines)

    def render_lines(self, crop: Region) -> list[Strip]:
        size, style = self.size, self.rich_style  # Both are too slow to look up for each line.
        if not self.has_class("fit") and self._painted_size != size:
            self._paint(size)
        self._backdrop = (size.width, style)
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        line = self._lines[y] if y < len(self._lines) else BLANK
        return _strip(self.app.console, line.plain, line.style, tuple(line.spans), *self._backdrop)

    def on_mouse_scroll_down(self, _: events.MouseScrollDown) -> None:
        self.scroll_lines(2)

    def on_mouse_scroll_up(self, _: events.MouseScrollUp) -> None:
        self.scroll_lines(-2)

    @property
    def look(self) -> Look:
        is_plain = self.app.no_color or any(
            isinstance(each, AsciiFilter) for each in self.app.get_line_filters()
        )
        return Look(has_colour=not is_plain, is_dark=self.app.current_theme.dark)

    def _inputs(self) -> object:
        return self._depends and (self._depends(), self.top, self.look, self.app.size)

    def _paint(self, size: Size) -> None:
        self._painted_size = size
        lines = self._painter(*size) if size.area else []
        self.top = max(0, min(self.top, len(lines) - size.height))
        self._painted_inputs = self._inputs()
        self._lines = lines[self.top : self.top + size.height]
        if size.height and self.top + size.height < len(lines):
            self._lines[-1] = spread(self._lines[-1], Text("↓ more", MUTED), size.width)
