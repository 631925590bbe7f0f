"""The widgets that take input: lists with a pointer, and a text field of one line."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.widgets import Input

from tui_app.charts.canvas import FAINT, MUTED
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import KEY, Lines, fitted, spread
from tui_app.text import one_line

Item = TypeVar("Item")
PAGE = 10  # The page keys move by this many rows.
CURSOR_KEYS = [
    Binding("shift+left", "cursor(0, -1)", "cursor", key_display="⇧←→↑↓", tooltip="Read a heatmap's values"),
    Binding("shift+right", "cursor(0, 1)", show=False),
    Binding("shift+up", "cursor(-1, 0)", show=False),
    Binding("shift+down", "cursor(1, 0)", show=False),
]
MOST_CHARACTERS = 4000  # A text field takes no more than this.


def move_keys(description: str) -> list[BindingType]:
    """Return the arrow and page bindings for a widget that has an `action_move`."""
    return [
        Binding("up", "move(-1)", description, key_display="↑↓"),
        Binding("down", "move(1)", show=False),
        Binding("pageup", f"move(-{PAGE})", show=False),
        Binding("pagedown", f"move({PAGE})", show=False),
    ]


class Chooser(Drawing, Generic[Item]):
    """A list with a pointer. Only the rows in view are drawn, so a long list is as fast as a short one."""

    def __init__(self, rows: Callable[[Sequence[Item], int], Lines], *, classes: str | None = None) -> None:
        """`rows` takes some items and a width, and returns a heading and then one line for each item."""
        super().__init__(self._paint_rows, classes=classes)
        self.items: Sequence[Item] = ()
        self.index = 0
        self._rows = rows
        self._first = 0  # the index of the first item in view

    @property
    def current(self) -> Item | None:
        return self.items[min(self.index, len(self.items) - 1)] if self.items else None

    def scroll_lines(self, rows: int) -> None:
        self.index = max(0, min(self.index + rows, len(self.items) - 1))

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and (index := self._index_at_row(offset.y)) is not None:
            if index != self.index:
                self.scroll_lines(index - self.index)
            elif self.screen.focused in self.ancestors or self.screen.is_modal:
                self.app.simulate_key("enter")

    def _index_at_row(self, row: int) -> int | None:
        return self._first + row - 1 if row else None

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


class Outline(Chooser[Item]):
    """A list whose items are grouped under headings, and may take several lines each."""

    def __init__(
        self,
        lines_of: Callable[[Item, int], Lines],
        group_of: Callable[[Item], str],
        *,
        depends: Callable[[], object] | None = None,
        id: str | None = None,
    ) -> None:
        Drawing.__init__(
            self, self._paint_rows, depends=depends and (lambda: (self.index, self.items, depends())), id=id
        )
        self.items, self.index, self.shows_pointer = (), 0, True
        self._lines_of, self._group_of = lines_of, group_of
        self._owners: list[int | None] = []  # For each line, this is its item's index, or None for a heading.

    @property
    def line_count(self) -> int:
        return len(self._owners)

    @property
    def pointer_row(self) -> int:
        return self._owners.index(self.index) - self.top if self.index in self._owners else 0

    def _index_at_row(self, row: int) -> int | None:
        return self._owners[self.top + row] if self.top + row < len(self._owners) else None

    def _paint_rows(self, width: int, height: int) -> Lines:
        lines: Lines = []
        self._owners = []
        self.index = max(0, min(self.index, len(self.items) - 1))
        group = ""
        for index, item in enumerate(self.items):
            previous, group = group, self._group_of(item)
            if group and group != previous:
                lines.append(Text.assemble((f"{group} ", "bold"), ("─" * (width - len(group) - 1), FAINT)))
                self._owners.append(None)
            pointed = index == self.index and self.shows_pointer
            for number, line in enumerate(self._lines_of(item, width - 2)):
                pointer = ("❯ " if pointed and not number else "  ", KEY)
                lines.append(
                    Text.assemble(pointer, fitted(line, width - 2), style="on black" if pointed else "")
                )
                self._owners.append(index)
        if own := [row for row, owner in enumerate(self._owners) if owner == self.index]:
            # Scroll so that the current item is in view, with one more line above and below it.
            self.top = max(min(self.top, own[0] - 1), own[-1] + 2 - height, 0)
        return lines


class Field(Input):
    def __init__(self, submit: Callable[[], object], placeholder: str = "", *, id: str | None = None) -> None:
        super().__init__(placeholder=placeholder, id=id, compact=True, select_on_focus=False)
        self.cursor_blink = False  # Each blink is a redraw, which slows training.
        self._submit = submit

    def fill(self, text: str, *, selected: bool = True) -> None:
        """Set the text. If it is `selected`, the next key replaces it."""
        self.value = one_line(text)
        self.cursor_position = len(self.value)
        if selected:
            self.select_all()

    def paste(self, text: str) -> None:
        """Paste only the first line, because a copied path often ends with a line break."""
        if lines := text.lstrip("\r\n").splitlines():
            self.replace(lines[0], *self.selection)

    def replace(self, text: str, start: int, end: int) -> None:
        # Input would send a pasted escape byte straight to the terminal.
        super().replace(one_line(text)[: max(0, MOST_CHARACTERS - len(self.value))], start, end)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Leave the scrolling keys to the pane, since a field of one line has nothing to scroll."""
        return not action.startswith(("scroll_", "page_"))

    async def action_submit(self) -> None:
        self._submit()
