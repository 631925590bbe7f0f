"""The keys that work in every pane. The footer, the help page and the command palette are made from these."""

from textual.binding import Binding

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

PANES: tuple[type[Pane], ...] = (
    *(TrainPane, SettingsPane, SamplePane, InsidePane, TracePane, LrPane, OverfitPane),
    *(ComparePane, RunsPane, DataPane, ResultsPane, FitPane, ChatPane),
)


def _key(key: str, action: str, description: str, shown_as: str | None = None) -> Binding:
    return Binding(key, action, description, show=False, key_display=shown_as, tooltip=description)


GOING = [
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
LEARNING = [
    _key("n", "lesson(1)", "Next lesson"),
    _key("p", "lesson(-1)", "Previous lesson"),
    _key("m", "more", "Show or fold the lesson's text, claims and figures"),
    _key("A", "answer", "Answer the lesson's question, or take notes"),
    _key("M", "map", "Map of the course, with what is done"),
    _key("W", "hand_in", "Write a hand-in for the whole course"),
]
STEERING = [
    _key("plus,equals_sign", "lr(1)", "Raise the learning rate", "+"),
    _key("minus", "lr(-1)", "Lower the learning rate", "-"),
    _key("left_square_bracket", "pace(-1)", "Slow down, to watch", "["),
    _key("right_square_bracket", "pace(1)", "Speed up again", "]"),
    _key("full_stop", "step", "Take a single step", "."),
    _key("u", "further", "Train further: half as many steps again"),
    _key("U", "further(1)", "Train further: one more minute"),
    _key("x", "restart", "Start again, as a new run"),
    _key("k", "fork", "Fork a new run from a checkpoint"),
    _key("y", "pick_checkpoint", "Sample and look into the latest or the best checkpoint"),
    _key("exclamation_mark", "score_test", "Score the test split", "!"),
]
SHOWING = [_key(pane.KEY, f"summon('{pane.ID}')", f"{pane.LABEL}: {pane.ABOUT}") for pane in PANES]
LOOKING = [
    _key("ctrl+t", "app.switch_theme", "Light or dark theme"),
    _key("ctrl+g", "app.switch_ascii", "ASCII-only graphics on or off"),
    _key("ctrl+p", "palette", "Command palette"),
]
UNLISTED = [Binding("shift+tab", "cycle(-1)", show=False), Binding("escape", "leave_field", show=False)]
SECTIONS = (
    ("Getting around", GOING),
    ("The course", LEARNING),
    ("Steering a run", STEERING),
    ("Panes", SHOWING),
    ("Look", LOOKING),
)
LISTED = [key for _, section in SECTIONS for key in section]
