"""The page of keys, made from the bindings themselves."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from tui_app.playground.chrome import keys_line
from tui_app.playground.dialogs import Dialog
from tui_app.playground.panes.pane import Pane
from tui_app.playground.widgets.chooser import move_keys
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import KEY, Lines, beside, hanging, with_keys
from tui_app.playground.workspace import Workspace

Sections = Sequence[tuple[str, Sequence[Binding]]]
TWO_COLUMNS = 100
Hint = tuple[str, str]  # a key, and a word for it
NEXT = ("n", "next lesson")
STEERING = {
    "training": [("+/-", "rate"), ("[/]", "pace")],
    "paused": [(".", "step"), ("+/-", "rate")],
    "finished": [("u", "further"), ("U", "a minute"), ("x", "again"), ("!", "test")],
    "diverged": [("-", "lower rate"), ("x", "again"), ("k", "fork")],
    "following": [("k", "fork")],
}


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


def typing_line(pane: Pane, width: int) -> Text:
    return keys_line([*pane.FIELD_KEYS, ("esc", "leave the field")], [("ctrl+c", "quit")], width)


def footer_line(workspace: Workspace, pane: Pane, width: int, *, is_blank: bool, is_folded: bool) -> Text:
    """`is_blank`: an exercise has yet to be written. `is_folded`: the lesson has more text than shows."""
    word = "write it" if is_blank else pane.space()[0]
    own = [
        (key_name(key), key.description)
        for key in pane.own_keys()
        if key.show and pane.check_action(key.action.partition("(")[0], ())
    ]
    steering = STEERING.get(workspace.state, []) if pane.ID == "train" else []
    rest = [("M", "map")] * bool(workspace.experiment.lesson) + [("m", "text")] * is_folded
    rest += [("b", "presets"), ("f", "your file"), ("ctrl+p", "palette")]
    hints = list(dict.fromkeys([*_first_hints(workspace, word, is_blank), *steering, *own, *rest]))
    last = [*[("n/p", "lesson")] * (NEXT not in hints), ("?", "help"), ("q", "quit")]
    return keys_line(hints, last, width)


def _first_hints(workspace: Workspace, space_word: str, is_blank: bool) -> Iterator[Hint]:
    lesson, standing = workspace.experiment.lesson, workspace.standing
    if not space_word or (lesson and standing.result and not standing.record.to_do(lesson)):
        yield NEXT
    if space_word:
        yield "space", space_word
    if workspace.config.get("model.code") and not is_blank:
        yield "E", "edit your code" if lesson and lesson.exercise else "edit the model"
    if lesson and lesson.ask and standing.record.result:
        yield "A", "answer"
