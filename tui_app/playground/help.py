"""The page of keys, made from the bindings themselves."""

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from tui_app.playground.dialogs import Dialog
from tui_app.playground.widgets.chooser import move_keys
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import KEY, Lines, beside, hanging, with_keys

Sections = Sequence[tuple[str, Sequence[Binding]]]
TWO_COLUMNS = 100


def key_name(binding: Binding) -> str:
    return binding.key_display or binding.key.replace("escape", "esc")


class Help(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [
        *move_keys(""),
        Binding("question_mark", "dismiss"),
        Binding("q", "app.quit"),
    ]
    KEYS = "`↑↓` scroll  `esc` close"

    def __init__(self, sections: Sections) -> None:
        super().__init__("Keys")
        self.sections = [(title, keys) for title, keys in sections if keys]
        self.page = Drawing(self._paint_page)

    def compose_body(self) -> ComposeResult:
        yield self.page

    def _paint_foot(self, width: int, _: int) -> Lines:
        return [with_keys(self.KEYS)]

    def action_move(self, rows: int) -> None:
        self.page.scroll_lines(rows)

    def _paint_page(self, width: int, _: int) -> Lines:
        if width < TWO_COLUMNS:
            return _section_lines(self.sections, width)
        column = width // 2 - 1
        sizes = [len(_section_lines([section], column)) for section in self.sections]
        middle = min(range(len(sizes)), key=lambda i: abs(2 * sum(sizes[:i]) - sum(sizes)))
        left, right = (
            _section_lines(part, column) for part in (self.sections[:middle], self.sections[middle:])
        )
        return beside(left, column + 2, right)


def _section_lines(sections: Sections, width: int) -> Lines:
    lines: Lines = []
    for title, keys in sections:
        lines += [Text(), Text(title, "bold")]
        for key in keys:
            lines += hanging(
                Text(key_name(key).ljust(8), KEY), key.tooltip or key.description.capitalize(), width
            )
    return lines
