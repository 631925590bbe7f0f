"""The main screen. It decides which pane and lesson are shown, and carries out the common keys."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.screen import Screen

from engine.config import validated
from engine.course.lessons import Lesson
from engine.errors import UserError
from engine.service import commands
from tui_app.playground import chrome, keys, menus
from tui_app.playground.board import Board
from tui_app.playground.course import Course
from tui_app.playground.experiments import Experiment, from_lesson
from tui_app.playground.files import FilePicker, write_report
from tui_app.playground.own_file import OwnFile
from tui_app.playground.panes.compare import ComparePane
from tui_app.playground.panes.fit import FitPane
from tui_app.playground.panes.pane import Pane, ProbePane
from tui_app.playground.panes.runs import RunsPane
from tui_app.playground.values import next_round
from tui_app.playground.widgets.chooser import Field
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import Lines
from tui_app.playground.workspace import Workspace

PACES = (1, 3, 10, 30, 100, 300, 1000, 3000)  # speed limits for training, in steps per second


class MainScreen(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.LISTED, *keys.UNLISTED]
    AUTO_FOCUS = ""

    def __init__(self, workspace: Workspace, lessons: Sequence[Lesson]) -> None:
        super().__init__()
        self.workspace, self.lessons = workspace, lessons
        self.panes = {kind.ID: kind(workspace, self.show) for kind in keys.PANES}
        self.board = Board(workspace, self.panes, lambda: self.reading)
        self.course = Course(self, workspace, lessons)
        self.lesson_index = -1  # The keys n and p step from this lesson.
        self.reading = True  # While this is true, the whole lesson shows and the pane is smaller.
        self._experiment: Experiment | None = None
        # The keys + and - step through round learning rates, and through this unrounded one that the run had.
        self._unrounded_lr: float | None = None

    def compose(self) -> ComposeResult:
        workspace = self.workspace
        self.own_file = OwnFile(self.app, workspace, self._try_own_code)
        above = [
            Drawing(self._paint_title, id="title"),
            Drawing(self._paint_lesson, id="lesson", classes="fit"),
            Drawing(lambda width, _: [chrome.tabs_line(self.tabs, self.pane.ID, width)], id="tabs"),
        ]
        below = [
            Drawing(lambda width, _: chrome.banner_lines(workspace, width), id="banner", classes="fit"),
            Drawing(lambda width, _: [chrome.status_line(workspace, width)], id="status"),
            Drawing(self._paint_keys, id="keys"),
        ]
        self.frame = above + below  # These lines surround the board, which lays out the panes.
        yield from (*above, self.board, *below)

    def on_mount(self) -> None:
        self.load(self.workspace.experiment)

    def on_resize(self) -> None:
        self.board.rearrange()
        for drawing in self.drawings(everything=True):  # Behind a dialog, nothing else would repaint them.
            drawing.repaint()

    @property
    def pane(self) -> Pane:
        return self.board.pane

    @property
    def tabs(self) -> list[type[Pane]]:
        return [type(pane) for pane in self.panes.values() if pane.applies or pane is self.pane]

    def load(self, experiment: Experiment) -> None:
        self.workspace.load(experiment)
        self.show(experiment.pane or self.pane.home)
        self.reading = True
        self.board.rearrange()

    def show(self, pane_id: str) -> None:
        if self._experiment is not self.workspace.experiment:
            self._experiment, self._unrounded_lr = self.workspace.experiment, None
            if self._experiment.lesson in self.lessons:
                self.lesson_index = self.lessons.index(self._experiment.lesson)
            self.board.reset()
            self.course.begin()
            for pane in self.panes.values():
                pane.reset()
        self.reading, self.workspace.typed_config = False, None
        self.board.focus_pane(self.panes[pane_id])
        self.set_focus(self.pane, scroll_visible=False)
        self.pane.selected()

    def tick(self) -> bool:
        """Let each pane in view ask the engine for what it needs. Return whether to redraw."""
        self.board.rearrange()
        changes = [each.tick() for each in self.board.in_view if isinstance(each, Pane)]
        return self.course.tick() or any(changes)

    def drawings(self, *, everything: bool) -> list[Drawing]:
        """Return the drawings in view. Without `everything`, leave out the panes that are not in focus."""
        board = self.board
        shown = [each for each in board.in_view if everything or each in (self.pane, board.sidebar)]
        inner = (drawing for each in shown for drawing in each.walk_children(Drawing, with_self=True))
        return [drawing for drawing in (*self.frame, board.borders, *inner) if drawing.display]

    def action_enlarge(self) -> None:
        if not self.board.has_sidebar:
            self.workspace.notify("This pane already fills the terminal. From 136x34, several show.")
        self.board.is_enlarged = self.board.has_sidebar and not self.board.is_enlarged

    def action_stop(self) -> None:
        self.app.push_screen(menus.stop_menu(self.workspace))

    def action_activate(self, pane_id: str) -> None:
        self.show(pane_id)
        self.pane.activate()

    def action_cycle(self, direction: int) -> None:
        if isinstance(self.focused, Field):
            fields = [each for each in self.focus_chain if isinstance(each, Field)] or [self.focused]
            self.set_focus(fields[(fields.index(self.focused) + direction) % len(fields)])
        else:
            ids = [kind.ID for kind in self.tabs]
            self.show(ids[(ids.index(self.pane.ID) + direction) % len(ids)])

    def action_leave_field(self) -> None:
        if isinstance(self.focused, Field):
            self.set_focus(self.pane)
        else:
            self.board.is_enlarged = False
            self.show(self.pane.home)

    def action_space(self) -> None:
        def act() -> None:
            self.reading = False
            self.pane.space()[1]()  # `space` returns a word for the footer and a function to call.

        if self.own_file.is_blank:  # The lesson's coding exercise has not been filled in yet.
            self.own_file.edit()
        else:
            self.course.after_predicting(act)

    def action_answer(self) -> None:
        self.course.answer()

    def action_map(self) -> None:
        self.course.show_map(lambda lesson: self._go_to(from_lesson(lesson)))

    def action_hand_in(self) -> None:
        self.course.hand_in()

    def action_more(self) -> None:
        self.reading = not self.reading

    def action_lesson(self, direction: int) -> None:
        index = self.lesson_index + direction
        if direction < 0 and self.workspace.experiment.lesson not in self.lessons:
            index = max(0, self.lesson_index)  # From outside the course, p goes back to the last lesson seen.
        if 0 <= index < len(self.lessons):
            self.lesson_index = index  # Setting this first lets the user step past a broken lesson.
            self._go_to(from_lesson(self.lessons[index]))
        elif index < 0:
            self.workspace.notify("This is the first lesson.")
        else:
            self.workspace.notify("That was the last lesson. b lists presets; f trains on your own file.")

    def action_browse(self) -> None:
        self.app.push_screen(menus.experiments_menu(self.lessons, self._go_to))

    def action_palette(self) -> None:
        self.app.push_screen(menus.palette(self.app.simulate_key, self.lessons, self._go_to))

    def action_pick_file(self) -> None:
        def use(experiment: Experiment) -> None:
            self.load(experiment)
            self.show("data")

        def ask_start(experiment: Experiment) -> None:  # Train a new model, or fine-tune the open run?
            history = self.workspace.history
            if history and history.step and history.config.uses("train.lr"):
                self.app.call_later(self.app.push_screen, menus.start_menu(experiment, history.run, use))
            else:
                use(experiment)

        def fit(path: Path) -> None:
            self.load(Experiment(path.stem, validated({"data": {"source": str(path)}})))
            self.show("fit")
            self.query_one(FitPane).fit_file(path)

        def ask_kind(path: Path) -> None:
            self.app.push_screen(menus.kind_menu(path, self.workspace.config, ask_start, fit))

        self.app.push_screen(FilePicker(ask_kind))

    def action_edit_model(self) -> None:
        self.own_file.edit()

    def action_report(self) -> None:
        if isinstance(self.pane, RunsPane) and self.pane.drawn:
            run_dirs = self.pane.drawn
        elif isinstance(self.pane, ComparePane) and self.pane.rows.items:
            run_dirs = [run_dir for row in self.pane.rows.items for run_dir in row.run_dirs]
        else:
            run_dirs = [self.workspace.require_run().run.path]
        if not any(worker.group == "report" for worker in self.workers):
            self.run_worker(write_report(self.workspace, run_dirs), group="report")

    def action_help(self) -> None:
        own = [(f"In {kind.LABEL}", kind.own_keys()) for kind in keys.PANES]
        self.app.push_screen(keys.Help([*keys.SECTIONS, *own]))

    def action_lr(self, direction: int) -> None:
        self.workspace.require_control()
        config = self.workspace.config
        if not config.uses("train.lr"):
            raise UserError("A table of counts has no learning rate.")
        now = config.train.lr
        if next_round(next_round(now, 1), -1) != now:
            self._unrounded_lr = now
        lr = next_round(now, direction)
        if self._unrounded_lr and min(now, lr) < self._unrounded_lr < max(now, lr):
            lr = self._unrounded_lr
        self.workspace.notify(f"The learning rate is now {lr:g}.")
        self.workspace.edit({"train.lr": lr})

    def action_pace(self, direction: int) -> None:
        workspace = self.workspace
        if direction > 0:
            pace = next((pace for pace in PACES if workspace.pace and pace > workspace.pace), None)
        else:
            now = workspace.pace or (
                workspace.progress.steps_per_second / 2 if workspace.progress else PACES[-1]
            )
            pace = next((pace for pace in reversed(PACES) if pace < now), PACES[0])
        workspace.prefer(steps_per_second=pace)
        workspace.notify(f"At most {pace:,} steps a second." if pace else "Full speed.")

    def action_step(self) -> None:
        self.reading = False
        self.workspace.train(1)

    def action_further(self, minutes: float | None = None) -> None:
        self.workspace.train_further(minutes)

    def action_restart(self) -> None:
        self.reading = False
        if menu := menus.restart_menu(self.workspace):
            self.app.push_screen(menu)
        else:
            self.workspace.start()

    def action_fork(self) -> None:
        self.app.push_screen(menus.fork_menu(self.workspace))

    def action_pick_checkpoint(self) -> None:
        self.app.push_screen(menus.checkpoint_menu(self.workspace))

    def action_score_test(self) -> None:
        def score() -> None:
            self.workspace.pause()
            self.workspace.requests.start(commands.ScoreTest())
            self.show("train")

        self.app.push_screen(menus.scoring_menu(self.workspace.require_run().run, score))

    def _go_to(self, experiment: Experiment) -> None:
        self.load(experiment)
        self.course.keep_place()

    def _try_own_code(self) -> None:
        home = self.panes[self.pane.home]  # the pane in which the open experiment runs
        if isinstance(home, ProbePane):
            self.workspace.set_aside(self.workspace.config)
            self.action_activate(home.ID)
        else:
            self.workspace.start()
            self.show("train")

    def _paint_title(self, width: int, _: int) -> Lines:
        in_course = self.workspace.experiment.lesson in self.lessons
        place = f"Lesson {self.lesson_index + 1} of {len(self.lessons)} · " if in_course else ""
        return [chrome.title_line(self.workspace, place, width)]

    def _paint_lesson(self, width: int, screen_height: int) -> Lines:
        if self.board.has_sidebar:
            return []
        lines = chrome.lesson_lines(self.workspace, width, whole=self.reading, spaced=screen_height >= 30)
        return lines[: max(0, screen_height - 8 if self.reading else screen_height // 6)]

    def _paint_keys(self, width: int, _: int) -> Lines:
        if isinstance(self.focused, Field):
            return [keys.typing_line(self.pane, width)]
        can_fold = self.workspace.experiment.lesson and (
            self.board.is_dashboard or not self.board.has_sidebar
        )
        is_folded = bool(can_fold) and not self.reading
        is_blank = self.own_file.is_blank
        return [keys.footer_line(self.workspace, self.pane, width, is_blank=is_blank, is_folded=is_folded)]
