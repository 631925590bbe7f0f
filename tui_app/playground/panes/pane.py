"""What every pane has in common."""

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

Action = tuple[str, Callable[[], object]]  # a word for the footer, and the deed
WATCHING = ("inside", "sample", "trace", "results")  # the panes besides "train" that follow a run
SPACE_WORDS = {"ready": "train", "starting": "pause", "training": "pause", "paused": "continue"}


class Pane(Widget, can_focus=True):
    ID: ClassVar[str]  # as a lesson names it
    LABEL: ClassVar[str]
    KEY: ClassVar[str]
    ABOUT: ClassVar[str]
    ONLY: ClassVar[Mapping[str, tuple[str, ...]]] = {}  # The pane applies while these keys have these values.
    # On the dashboard. Those of one place take turns in it; the stage is all the room beside the form.
    PLACE: ClassVar[Literal["form", "curve", "probe", "samples", "inside", "stage"]] = "stage"
    ROWS: tuple[int, int] | None = None  # the least and the most that it needs; the curve gets the rest
    FIELD_KEYS: ClassVar[list[tuple[str, str]]] = []  # the footer while typing
    ALLOW_MAXIMIZE = False
    ALLOW_SELECT = False
    scrolled: Drawing  # by `move_keys`, in a pane that binds them

    def __init__(self, workspace: Workspace, show: Callable[[str], None]) -> None:
        """`show` switches to another pane."""
        super().__init__(id=self.ID)
        self.workspace, self.requests, self.show = workspace, workspace.requests, show
        self.room, self.has_company = Size(), False

    @classmethod
    def own_keys(cls) -> list[Binding]:
        return [key for key in cls.BINDINGS if isinstance(key, Binding) and key.description]

    @property
    def applies(self) -> bool:
        """Whether the pane has a use with the current settings. Only such a pane has a tab."""
        return self.workspace.config.fits(self.ONLY)

    @property
    def home(self) -> str:
        """The pane in which the experiment takes place."""
        lesson, history = self.workspace.experiment.lesson, self.workspace.history
        if history and history.run.unfinished_fit_file.exists():
            return "fit"
        return lesson.pane if lesson else "train"

    def watch_has_focus(self, _has_focus: bool) -> None:
        """A pane looks the same either way, and restyling it would take a quarter of a key press."""

    @property
    def is_current(self) -> bool:
        return self.screen.focused is not None and self in self.screen.focused.ancestors_with_self

    def fit(self, room: Size, has_company: bool) -> None:
        """It has been given a place: among others on the dashboard, or alone."""
        self.room, self.has_company = room, has_company
        for name, applies in {
            "slim": room.width < 70,
            "broad": room.width >= 96,
            "vast": room.width >= 130,
        }.items():
            if self.has_class(name) != applies:
                self.toggle_class(name)

    def begin(self) -> None:
        """A new experiment was loaded."""

    def arrive(self) -> None:
        """The pane has come into view."""

    def summon(self) -> None:
        """The pane's own key was pressed."""

    def typed(self, character: str) -> None:
        """A key that nothing is bound to was pressed."""

    def tick(self) -> bool:
        """Called often while the pane shows, to ask for what it needs. True if that changed the picture."""
        return False

    def action_move(self, rows: int) -> None:
        self.scrolled.scroll_lines(rows)

    def space(self) -> Action:
        if self.workspace.state == "following":
            return "stop", lambda: self.app.call_later(self.screen.run_action, "stop")
        return SPACE_WORDS.get(self.workspace.state, ""), self.workspace.toggle

    def train_there(self) -> Action:
        """Space, in a pane that would show nothing of the training."""
        word, toggle = Pane.space(self)

        def act() -> None:
            toggle()
            if self.workspace.training and not (self.has_company and self.PLACE == "form"):
                self.show(self.home if self.home in WATCHING else "train")

        return word, act

    def waiting(self, job: type[Command], hint: str, width: int, height: int) -> Lines:
        """In place of a job's result: why it failed, that it is on its way, or how to get it."""
        if failure := self.requests.failure(job):
            return centred(Text(visible(failure.message), BAD), width, height)
        return centred("Working…" if self.requests.running(job) else hint, width, height)


class ProbePane(Pane):
    """For the lr finder and the overfit check, which work on a fresh model."""

    COMMAND: ClassVar[type[FindLr | Overfit]]
    VERB: ClassVar[str]
    PLACE = "probe"

    def summon(self) -> None:
        if not self.requests.running(self.COMMAND):
            self.requests.forget(self.COMMAND)
            self.requests.start(self.COMMAND(self.workspace.config))

    def space(self) -> Action:
        if self.requests.running(self.COMMAND):
            return "stop", self._stop
        if self.workspace.training or self.requests.asked(self.COMMAND(self.workspace.config)):
            return self.train_there()
        return self.VERB, self.summon

    def _stop(self) -> None:
        self.requests.forget(self.COMMAND)
        self.workspace.notify("It was under way, and space has stopped it. Space starts it again.")
