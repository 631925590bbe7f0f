"""The base classes of the panes."""

from collections.abc import Callable, Mapping
from typing import ClassVar, Literal

from rich.text import Text
from textual.binding import Binding
from textual.geometry import Size
from textual.widget import Widget

from engine.service.commands import Command, FindLr, Overfit
from engine.text import visible
from tui_app.charts.canvas import BAD
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import Lines, centred
from tui_app.playground.workspace import Workspace

Action = tuple[str, Callable[[], object]]  # An action is a word for the footer and a function to call.
LIVE_PANES = ("inside", "sample", "trace", "results")  # Besides Train, these panes follow a run as it trains.
SPACE_WORDS = {"ready": "train", "starting": "pause", "training": "pause", "paused": "continue"}


class Pane(Widget, can_focus=True):
    ID: ClassVar[str]  # A lesson names the pane by this id.
    LABEL: ClassVar[str]
    KEY: ClassVar[str]  # This key switches to the pane.
    ABOUT: ClassVar[str]
    ONLY: ClassVar[Mapping[str, tuple[str, ...]]] = {}  # the settings' values for which the pane has a tab
    # This is the pane's place on the dashboard. Panes with the same place take turns in it, and "main" is
    # everything beside the settings form.
    PLACE: ClassVar[Literal["form", "curve", "probe", "samples", "inside", "main"]] = "main"
    # These are the fewest and the most rows that the pane needs. The loss curve gets the rest.
    ROWS: tuple[int, int] | None = None
    FIELD_KEYS: ClassVar[list[tuple[str, str]]] = []  # The footer shows these keys while the user types.
    ALLOW_MAXIMIZE = False
    ALLOW_SELECT = False
    scrolled: Drawing  # The arrow and page keys scroll this drawing, if the pane binds `move_keys`.

    def __init__(self, workspace: Workspace, show: Callable[[str], None]) -> None:
        """`show` is the function that switches to another pane, given its id."""
        super().__init__(id=self.ID)
        self.workspace, self.requests, self.show = workspace, workspace.requests, show
        self.area = Size()
        self.shares_screen = False  # This is true on the dashboard, unless the pane is enlarged.

    @classmethod
    def own_keys(cls) -> list[Binding]:
        return [key for key in cls.BINDINGS if isinstance(key, Binding) and key.description]

    @property
    def applies(self) -> bool:
        """Whether the pane has a use with the current settings. Only such a pane has a tab."""
        return self.workspace.config.fits(self.ONLY)

    @property
    def home(self) -> str:
        """The id of the pane in which the open experiment runs."""
        lesson, history = self.workspace.experiment.lesson, self.workspace.history
        if history and history.run.unfinished_fit_file.exists():
            return "fit"
        return lesson.pane if lesson else "train"

    def watch_has_focus(self, _has_focus: bool) -> None:
        """Skip Textual's restyling on focus. It changes nothing here, and takes a quarter of a key's time."""

    @property
    def is_current(self) -> bool:
        return self.screen.focused is not None and self in self.screen.focused.ancestors_with_self

    def take_place(self, area: Size, shares_screen: bool) -> None:
        """Note the pane's size, and set the CSS classes that depend on its width."""
        self.area, self.shares_screen = area, shares_screen
        classes = {"slim": area.width < 70, "broad": area.width >= 96, "vast": area.width >= 130}
        for name, is_wanted in classes.items():
            if self.has_class(name) != is_wanted:
                self.toggle_class(name)

    def reset(self) -> None:
        """This is called when a new experiment is loaded."""

    def selected(self) -> None:
        """This is called when the pane gets the focus."""

    def activate(self) -> None:
        """This is called when the pane's own key is pressed."""

    def typed(self, character: str) -> None:
        """This is called with any key that has no binding."""

    def tick(self) -> bool:
        """Ask the engine for what the pane needs, and return whether to redraw. This is called often."""
        return False

    def action_move(self, rows: int) -> None:
        self.scrolled.scroll_lines(rows)

    def space(self) -> Action:
        """Return what the space key does in this pane now."""
        if self.workspace.state == "following":
            return "stop", lambda: self.app.call_later(self.screen.run_action, "stop")
        return SPACE_WORDS.get(self.workspace.state, ""), self.workspace.toggle

    def train_and_show(self) -> Action:
        """Return the space key's action in a pane that cannot show training: train, and show the curve."""
        word, toggle = Pane.space(self)

        def act() -> None:
            toggle()
            if self.workspace.training and not (self.shares_screen and self.PLACE == "form"):
                self.show(self.home if self.home in LIVE_PANES else "train")

        return word, act

    def waiting(self, job: type[Command], hint: str, width: int, height: int) -> Lines:
        """Draw what stands in for a missing result: the job's error, "Working…", or else the hint."""
        if failure := self.requests.failure(job):
            return centred(Text(visible(failure.message), BAD), width, height)
        return centred("Working…" if self.requests.running(job) else hint, width, height)


class ProbePane(Pane):
    """The base class of the probes, which test a fresh model: the lr finder and the overfit check."""

    COMMAND: ClassVar[type[FindLr | Overfit]]
    VERB: ClassVar[str]  # the footer's word for the space key, when it starts the probe
    PLACE = "probe"

    def activate(self) -> None:
        if not self.requests.running(self.COMMAND):
            self.requests.forget(self.COMMAND)
            self.requests.start(self.COMMAND(self.workspace.config))

    def space(self) -> Action:
        if self.requests.running(self.COMMAND):
            return "stop", self._stop
        if self.workspace.training or self.requests.asked(self.COMMAND(self.workspace.config)):
            return self.train_and_show()
        return self.VERB, self.activate

    def _stop(self) -> None:
        self.requests.forget(self.COMMAND)
        self.workspace.notify("The probe has been stopped. Space starts it again.")
