"""The Data pane: the data as the model will see it, before any training."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from engine.events import DataDescribed
from engine.service.commands import DescribeData
from tui_app.charts.canvas import MUTED
from tui_app.playground.panes.pane import Action, Pane
from tui_app.playground.views.preview import character_lines, describe_command
from tui_app.playground.widgets.chooser import move_keys
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import Lines, hanging, with_keys, wrap


class DataPane(Pane):
    ID, LABEL, KEY = "data", "Data", "d"
    ABOUT = "Items, vocabulary, splits and examples."
    PLACE = "inside"  # On the dashboard, it takes the place of the Inside pane.
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f", "screen.pick_file", "your file"),
        *move_keys("scroll"),
    ]

    def compose(self) -> ComposeResult:
        self.scrolled = Drawing(
            self._paint_summary,
            depends=lambda: (self.requests.latest(DataDescribed), self.requests.failure(DescribeData)),
        )
        yield self.scrolled
        yield Drawing(self._paint_error_hint, classes="fit")

    def activate(self) -> None:
        self.requests.forget(DescribeData)  # The user may have fixed the file, so read it again.

    def tick(self) -> bool:
        self.requests.keep_fresh(describe_command(self.workspace.config))
        return False

    def space(self) -> Action:
        return self.train_and_show()

    def _paint_summary(self, width: int, height: int) -> Lines:
        described = self.requests.latest(DataDescribed)
        if described is None:
            return self.waiting(DescribeData, "Reading the data…", width, height)
        margin = max((len(heading) for heading, _ in described.rows), default=0) + 2
        lines: Lines = []
        for heading, text in described.rows:
            lines += hanging(Text(heading.ljust(margin), MUTED), text, width)
        return lines + character_lines(described, width, height - len(lines))

    def _paint_error_hint(self, width: int, _: int) -> Lines:
        remedy = "`e` edits the setting, `d` reads the file again, and `f` picks another."
        return wrap(with_keys(remedy), width) if self.requests.failure(DescribeData) else []
