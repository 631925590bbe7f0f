"""A list with a pointer. Only the rows in view are made, so a long list costs no more than a short one."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType

from tui_app.charts.palette import MUTED
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import KEY, Lines, fitted, spread

Item = TypeVar("Item")
PAGE = 10


def move_keys(description: str) -> list[BindingType]:
    """The keys of anything with an `action_move`."""
    return [
        Binding("up", "move(-1)", description, key_display="↑↓"),
        Binding("down", "move(1)", show=False),
        Binding("pageup", f"move(-{PAGE})", show=False),
        Binding("pagedown", f"move({PAGE})", show=False),
    ]


class Chooser(Drawing, Generic[Item]):
    def __init__(self, rows: Callable[[Sequence[Item], int], Lines], *, classes: str | None = None) -> None:
        """`rows` gives a heading and then a line for each item."""
        super().__init__(self._paint_rows, classes=classes)
        self.items: Sequence[Item] = ()
        self.index = 0
        self._rows = rows
        self._first = 0

    @property
    def current(self) -> Item | None:
        return self.items[min(self.index, len(self.items) - 1)] if self.items else None

    def scroll_lines(self, rows: int) -> None:
        self.index = max(0, min(self.index + rows, len(self.items) - 1))

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) and offset.y > 0:
            if distance := self._first + offset.y - 1 - self.index:
                self.scroll_lines(distance)
            else:
                self.app.simulate_key("enter")

    def _paint_rows(self, width: int, height: int) -> Lines:
        if not self.items:
            return []
        room = max(1, height // 3 if self.has_class("fit") else height - 1)
        self.index = min(self.index, len(self.items) - 1)
        self._first = max(0, min(self._first, self.index, len(self.items) - room), self.index - room + 1)
        heading, *rows = self._rows(self.items[self._first : self._first + room], width - 2)
        if len(self.items) > room:
            heading = spread(heading, Text(f"{self.index + 1}/{len(self.items)}", MUTED), width - 2)
        lines = [Text.assemble("  ", heading)]
        for index, row in enumerate(rows, self._first):
            pointed = index == self.index
            pointer = ("❯ " if pointed else "  ", KEY)
            lines.append(Text.assemble(pointer, fitted(row, width - 2), style="on black" if pointed else ""))
        return lines
