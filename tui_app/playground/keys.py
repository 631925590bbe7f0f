"""The keys that work in every pane, and the help page and the footer that are made from them."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from tui_app.playground.chrome import keys_line
from tui_app.playground.dialogs import Dialog
from tui_app.playground.panes.chat import ChatPane
from tui_app.playground.panes.compare import ComparePane
from tui_app.playground.panes.data import DataPane
from tui_app.playground.panes.fit import FitPane
from tui_app.playground.panes.inside import InsidePane
from tui_app.playground.panes.pane import Pane
from tui_app.playground.panes.probes import LrPane, OverfitPane
from tui_app.playground.panes.results import ResultsPane
from tui_app.playground.panes.runs import RunsPane
from tui_app.playground.panes.sample import SamplePane
from tui_app.playground.panes.settings import SettingsPane
from tui_app.playground.panes.trace import TracePane
from tui_app.playground.panes.train import TrainPane
from tui_app.playground.widgets.chooser import move_keys
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import KEY, Lines, beside, hanging, with_keys
from tui_app.playground.workspace import Workspace

PANES: tuple[type[Pane], ...] = (
    *(TrainPane, SettingsPane, SamplePane, InsidePane, TracePane, LrPane, OverfitPane),
    *(ComparePane, RunsPane, DataPane, ResultsPane, FitPane, ChatPane),
)


def _key(key: str, action: str, description: str, shown_as: str | None = None) -> Binding:
    return Binding(key, action, description, show=False, key_display=shown_as, tooltip=description)


NAVIGATION_KEYS = [
    _key("space", "space", "Start or pause; stop a run that another process trains"),
    _key("b", "browse", "Browse presets and lessons"),
    _key("f", "pick_file", "Train on a file of your own"),
    _key("E", "edit_model", "Edit the model's code, in $EDITOR"),
    _key("w", "report", "Write a report of the runs in view"),
    _key("tab", "cycle(1)", "Next pane, or next field"),
    _key("z", "enlarge", "Enlarge the pane in focus, or shrink it again"),
    _key("question_mark", "help", "Help", "?"),
    _key("q", "app.quit", "Save and quit (ctrl+c from anywhere)"),
]
COURSE_KEYS = [
    _key("n", "lesson(1)", "Next lesson"),
    _key("p", "lesson(-1)", "Previous lesson"),
    _key("m", "more", "Show or fold the lesson's text, claims and figures"),
    _key("A", "answer", "Answer the lesson's question, or take notes"),
    _key("M", "map", "Map of the course, with what is done"),
    _key("W", "hand_in", "Write a hand-in for the whole course"),
]
STEERING_KEYS = [
    _key("plus,equals_sign", "lr(1)", "Raise the learning rate", "+"),
    _key("minus", "lr(-1)", "Lower the learning rate", "-"),
    _key("left_square_bracket", "pace(-1)", "Slow down, to watch", "["),
    _key("right_square_bracket", "pace(1)", "Speed up again", "]"),
    _key("full_stop", "step", "Take a single step", "."),
    _key("u", "further", "Train further: half as many steps again"),
    _key("U", "further(1)", "Train further: one more minute"),
    _key("x", "restart", "Start again, as a new run"),
    _key("k", "fork", "Fork a new run from a checkpoint"),
    _key("y", "pick_checkpoint", "Sample and inspect the latest or the best checkpoint"),
    _key("exclamation_mark", "score_test", "Score the test split", "!"),
]
PANE_KEYS = [_key(pane.KEY, f"activate('{pane.ID}')", f"{pane.LABEL}: {pane.ABOUT}") for pane in PANES]
APPEARANCE_KEYS = [
    _key("ctrl+t", "app.switch_theme", "Light or dark theme"),
    _key("ctrl+g", "app.switch_ascii", "ASCII-only graphics on or off"),
    _key("ctrl+p", "palette", "Command palette"),
]
UNLISTED = [Binding("shift+tab", "cycle(-1)", show=False), Binding("escape", "leave_field", show=False)]
SECTIONS = (
    ("Getting around", NAVIGATION_KEYS),
    ("The course", COURSE_KEYS),
    ("Steering a run", STEERING_KEYS),
    ("Panes", PANE_KEYS),
    ("Look", APPEARANCE_KEYS),
)
LISTED = [key for _, section in SECTIONS for key in section]

Sections = Sequence[tuple[str, Sequence[Binding]]]
TWO_COLUMNS = 100  # From this width, the help page has two columns.
Hint = tuple[str, str]  # A hint is a key and a word for what it does.
NEXT_LESSON = ("n", "next lesson")
STEERING_HINTS = {
    "training": [("+/-", "rate"), ("[/]", "pace")],
    "paused": [(".", "step"), ("+/-", "rate")],
    "finished": [("u", "further"), ("U", "a minute"), ("x", "again"), ("!", "test")],
    "diverged": [("-", "lower rate"), ("x", "again"), ("k", "fork")],
    "following": [("k", "fork")],  # The playground is showing a run that another process trains.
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
        left = _section_lines(self.sections[:middle], column)
        right = _section_lines(self.sections[middle:], column)
        return beside(left, column + 2, right)


def _section_lines(sections: Sections, width: int) -> Lines:
    lines: Lines = []
    for title, keys in sections:
        lines += [Text(), Text(title, "bold")]
        for key in keys:
            about = key.tooltip or key.description.capitalize()
            lines += hanging(Text(key_name(key).ljust(8), KEY), about, width)
    return lines


def typing_line(pane: Pane, width: int) -> Text:
    return keys_line([*pane.FIELD_KEYS, ("esc", "leave the field")], [("ctrl+c", "quit")], width)


def footer_line(workspace: Workspace, pane: Pane, width: int, *, is_blank: bool, is_folded: bool) -> Text:
    """Draw the keys that are of most use now.

    `is_blank` means that an exercise is still unwritten, and `is_folded` that part of the lesson is hidden.
    """
    word = "write it" if is_blank else pane.space()[0]
    own = [
        (key_name(key), key.description)
        for key in pane.own_keys()
        if key.show and pane.check_action(key.action.partition("(")[0], ())
    ]
    steering = STEERING_HINTS.get(workspace.state, []) if pane.ID == "train" else []
    rest = [("M", "map")] if workspace.experiment.lesson else []
    if is_folded:
        rest.append(("m", "text"))
    rest += [("b", "presets"), ("f", "your file"), ("ctrl+p", "palette")]
    hints = list(dict.fromkeys([*_first_hints(workspace, word, is_blank), *steering, *own, *rest]))
    lesson_keys = [] if NEXT_LESSON in hints else [("n/p", "lesson")]
    return keys_line(hints, [*lesson_keys, ("?", "help"), ("q", "quit")], width)


def _first_hints(workspace: Workspace, space_word: str, is_blank: bool) -> Iterator[Hint]:
    lesson, state = workspace.experiment.lesson, workspace.lesson_state
    if not space_word or (lesson and state.result and not state.record.to_do(lesson)):
        yield NEXT_LESSON
    if space_word:
        yield "space", space_word
    if workspace.config.get("model.code") and not is_blank:
        yield "E", "edit your code" if lesson and lesson.exercise else "edit the model"
    if lesson and lesson.ask and state.record.result:
        yield "A", "answer"
