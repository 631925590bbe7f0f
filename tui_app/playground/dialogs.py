"""Small windows over the playground, which ask for a text or offer a menu."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen

from engine.errors import UserError, explain
from tui_app.charts.canvas import BAD, MUTED, TRAIN
from tui_app.playground.widgets.chooser import Chooser, Field, Outline, move_keys
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import Lines, beside, spread, table, with_keys, wrap
from tui_app.text import one_line


class Dialog(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", show=False)]
    KEYS = "`enter` accept  `esc` cancel"

    def __init__(self, heading: str, about: str = "") -> None:
        super().__init__()
        self.heading, self.about, self.problem = heading, about, ""
        self._composed = asyncio.Event()

    def compose(self) -> ComposeResult:
        with Vertical():
            yield Drawing(lambda width, _: wrap(self.heading, width, "bold"), classes="fit")
            yield from self.compose_body()
            yield Drawing(self._paint_foot, classes="fit")

    def compose_body(self) -> ComposeResult:
        return ()

    @property
    def note(self) -> str:
        return self.about

    async def ready(self) -> None:
        """Wait until the dialog can take keys."""
        await self._composed.wait()

    def on_screen_resume(self) -> None:
        self.set_focus(next(iter(self.query(Field)), None))
        self._composed.set()

    def attempt(self, act: Callable[[], object]) -> None:
        """Call `act`, and close the dialog. If `act` fails, stay open and show the error."""
        try:
            act()
        except (UserError, OSError) as error:
            self.problem = explain(error) or ""
        else:
            self.dismiss()

    def _paint_foot(self, width: int, _: int) -> Lines:
        note = wrap(self.problem, width, BAD) or wrap(self.note, width, MUTED)
        return [*note[:5], *[Text()] * (2 - len(note)), with_keys(self.KEYS)]


class InputDialog(Dialog):
    TYPING_REPLACES = True  # The first key replaces the answer that the dialog opens with.

    def __init__(self, heading: str, answer: str, use: Callable[[str], None], about: str = "") -> None:
        super().__init__(heading, about)
        self.field: Field = Field(lambda: self.attempt(lambda: use(self.field.value)))
        self._answer = answer

    def compose_body(self) -> ComposeResult:
        yield self.field

    def on_mount(self) -> None:
        self.field.fill(self._answer, selected=self.TYPING_REPLACES)


class EssayDialog(InputDialog):
    """Asks for a few sentences. The field has one line, so a longer text is also shown whole below it."""

    KEYS = "`enter` keep  `esc` cancel"
    TYPING_REPLACES = False

    def compose_body(self) -> ComposeResult:
        yield self.field
        yield Drawing(self._paint_whole, classes="fit")

    def _paint_whole(self, width: int, height: int) -> Lines:
        lines = wrap(self.field.value, width)
        return [Text(), *lines[-max(1, self.app.size.height - 12) :]] if len(lines) > 1 else []


@dataclass(frozen=True)
class Choice:
    name: str
    about: str
    act: Callable[[], object]  # This is called when the choice is accepted.
    group: str = ""  # A Browser lists the choice under this heading.
    aside: str = ""  # This is shown at the right edge.


class Menu(Dialog):
    """A list of choices, which the user can filter by typing."""

    BINDINGS = move_keys("")
    KEYS = "`↑↓` choose  `enter` accept  `esc` cancel"

    def __init__(self, heading: str, choices: Sequence[Choice], about: str = "") -> None:
        super().__init__(heading, about)
        self.choices = choices
        self.field = Field(self.accept, "type to narrow the list")
        self.list: Chooser[Choice] = Chooser(self._paint_choices)
        self.list.items = choices
        self._listed_for = ""  # the typed text that the list was last filtered by

    def compose_body(self) -> ComposeResult:
        yield self.field
        yield self.list

    def on_mount(self) -> None:
        self.list.styles.height = self.list_height()

    def list_height(self) -> int:
        return max(3, min(len(self.choices) + 1, self.app.size.height - 11))

    def matching(self, typed: str) -> Sequence[Choice]:
        typed = typed.lower()
        found = [c for c in self.choices if all(w in f"{c.name} {c.about}".lower() for w in typed.split())]
        return sorted(found, key=lambda choice: not choice.name.lower().startswith(typed))

    def on_input_changed(self) -> None:
        self.action_move(0)

    def action_move(self, rows: int) -> None:
        if self._listed_for != self.field.value:
            self._listed_for, self.problem = self.field.value, ""
            self.list.items, self.list.index = self.matching(self.field.value), 0
            if not self.list.items:
                self.problem = self.problem or "Nothing matches."
        self.list.scroll_lines(rows)

    @property
    def note(self) -> str:
        """The text below the list. By default it is the current choice's description, uncut."""
        return self.about or (self.list.current.about if self.list.current else "")

    def accept(self) -> None:
        self.action_move(0)
        if choice := self.list.current:
            self.attempt(choice.act)

    def _paint_choices(self, choices: Sequence[Choice], width: int) -> Lines:
        rows = [(one_line(choice.name), Text(one_line(choice.about), MUTED)) for choice in choices]
        return table(("", ""), rows, "<<", width)


class Browser(Menu):
    """A long menu in groups, which shows each description whole."""

    def __init__(self, heading: str, choices: Sequence[Choice], about: str = "") -> None:
        super().__init__(heading, choices, about)
        self.list = Outline(self._choice_lines, lambda choice: choice.group)
        self.list.items = choices

    def on_mount(self) -> None:
        self.add_class("broad")

    def list_height(self) -> int:
        return max(3, self.app.size.height - 7)

    def _choice_lines(self, choice: Choice, width: int) -> Lines:
        name_width = 2 + max(len(each.name) for each in self.choices)
        aside_width = 2 + max(len(each.aside) for each in self.choices)
        about = wrap(choice.about, width - name_width - aside_width, MUTED)
        lines = beside([Text(one_line(choice.name))], name_width, about)
        return [spread(lines[0], Text(choice.aside, TRAIN), width), *lines[1:]]
