"""The Edit pane: a list of the settings, and one field that edits the row at the pointer in place."""

from functools import partial
from typing import Any, ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.geometry import Size

from engine.atomic import create_text
from engine.config import Config
from engine.config.fields import show
from engine.config.files import parse_value, to_toml
from engine.config.places import relative_to
from engine.config.root import mentioned_settings, with_one_length
from engine.errors import UserError
from engine.service.commands import DescribeData, Measure, Sweep
from engine.text import shell_quoted, visible
from tui_app.charts.canvas import BAD, FAINT, GOOD, MUTED, TRAIN, VALIDATION
from tui_app.playground.dialogs import Choice, InputDialog, Menu
from tui_app.playground.files import typed_path, unused_path
from tui_app.playground.panes.pane import Action, Pane
from tui_app.playground.values import (
    GROUPS,
    LENGTH,
    form_keys,
    how_long,
    leading_keys,
    neighbour,
    parse_length,
    section_of,
    shown,
)
from tui_app.playground.views.preview import estimate_lines, size_lines
from tui_app.playground.widgets.chooser import Field, Outline, move_keys
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import Lines, fitted, wrap

MORE = "more"  # This row shows or hides the settings that are seldom changed.
LENGTH_HELP = "How long to train: a number of steps, or 3 epochs, or 2 minutes."
LABEL_WIDTH = 19
ROWS_FOR_ALL = 40  # A pane with this many rows starts unfolded.


class SettingsPane(Pane):
    ID, LABEL, KEY = "settings", "Edit", "e"
    ABOUT = "The settings, with the model's size and the time it takes."
    PLACE, ROWS = "form", (10, 20)  # its place on the dashboard, and its least and greatest height
    BINDINGS: ClassVar[list[BindingType]] = [
        *move_keys("choose"),
        Binding("enter", "edit", "edit", tooltip="Edit it, or just type a number; ↑↓ then step the value"),
        Binding("slash", "find", "find", key_display="/", tooltip="Find a setting by its name or meaning"),
        Binding("ctrl+s", "save", "save TOML", tooltip="Save the settings as a file that run accepts"),
    ]

    FIELD_KEYS: ClassVar = [("enter", "apply"), ("↑↓", "step the value")]

    is_unfolded = False
    _named: tuple[str, ...] = ()  # A lesson, an error or a search named these settings, so they show.
    _listed_for: object = None  # The list is rebuilt when this state changes.
    _folded = 0  # the number of settings behind the MORE row

    def compose(self) -> ComposeResult:
        self.list: Outline[str] = Outline(
            self._row, self._group, depends=lambda: (self._listed_for, self.is_current)
        )
        self.editor = Field(self._commit, id="editor")
        with Horizontal():
            yield self.list
            yield Drawing(self._paint_about, classes="aside")
        yield Drawing(self._paint_foot, classes="fit")
        yield self.editor

    def take_place(self, area: Size, shares_screen: bool) -> None:
        if (area.height >= ROWS_FOR_ALL) != (self.area.height >= ROWS_FOR_ALL):
            self.is_unfolded = area.height >= ROWS_FOR_ALL
        super().take_place(area, shares_screen)

    def reset(self) -> None:
        lesson = self.workspace.experiment.lesson
        self.is_unfolded = self.area.height >= ROWS_FOR_ALL
        self._named = mentioned_settings(lesson.look_for if lesson else "")

    def selected(self) -> None:
        # If an error or the lesson names a setting, move the pointer to that setting.
        failure, lesson = self.requests.failure(DescribeData), self.workspace.experiment.lesson
        named = failure.settings if failure else mentioned_settings(lesson.look_for if lesson else "")
        self.tick()
        if key := next((key for key in named if key in form_keys(self.workspace.config)), None):
            self._point_at(key)

    @property
    def key(self) -> str:
        current = self.list.current  # An option of the user's model may have just been removed.
        return current if current and current in self.workspace.config.settings else MORE

    @property
    def editing(self) -> bool:
        return self.screen.focused is self.editor

    def tick(self) -> bool:
        workspace = self.workspace
        changed = self._list_keys()
        self.editor.display, self.list.shows_pointer = self.editing, self.is_current
        workspace.typed_config = self._candidate()[0] if self.editing else None
        if self.editing:
            self._place_editor()
        # `Measure` estimates the training time by taking real steps, so it waits until the pane has the
        # focus, typing has ended, and nothing else is training.
        if workspace.training or self.requests.running(Sweep):
            self.requests.forget(Measure)
        elif not self.is_current:
            self.on_hide()
        elif not self.editing:
            self.requests.keep_fresh(Measure(workspace.config))
        return changed

    def _list_keys(self) -> bool:
        config, original = self.workspace.config, self.workspace.experiment.config
        state = (config, original, self.is_unfolded, self._named)
        if self._listed_for == state:
            return False
        everything, leading = form_keys(config), leading_keys(config, original, self._named)
        key = self.list.current
        self._listed_for = state
        self._folded = len(everything) - len(leading)
        rest = [each for each in everything if each not in leading] if self.is_unfolded else []
        self.list.items = keys = [*leading, MORE, *rest]
        self.list.index = keys.index(key) if key in keys else 0
        return True

    def _point_at(self, key: str) -> None:
        self._named = (*self._named, key)
        self._list_keys()
        self.list.index = self.list.items.index(key)

    def on_hide(self) -> None:
        if self.requests.running(Measure):
            self.requests.forget(Measure)

    def space(self) -> Action:
        return self.train_and_show()

    def typed(self, character: str) -> None:  # This is called with any key that has no binding.
        if character.isdecimal() and self.key != MORE:
            self.action_edit()
            self.editor.fill(character, selected=False)

    def action_move(self, rows: int) -> None:
        if not self.editing:
            return self.list.scroll_lines(rows)
        config = self.workspace.config
        text, unit = self.editor.value, ""
        if self.key == LENGTH:
            text, _, unit = text.partition(" ")
        setting = config.settings[self.key]
        now = setting.parse(text)
        if now is None and not setting.choices:  # For an unset setting, start from its effective value.
            now = config.implied(self.key)
        self.editor.fill(f"{show(neighbour(setting, now, 1 if rows < 0 else -1))} {unit}".strip())

    def action_edit(self) -> None:
        config = self.workspace.config
        if self.key == MORE:
            self.is_unfolded = not self.is_unfolded
            return
        self.editor.display = True
        self.editor.fill(
            how_long(config).replace(",", "") if self.key == LENGTH else show(config.get(self.key))
        )
        self.screen.set_focus(self.editor)

    def _place_editor(self) -> None:
        """Move the field over the value that it edits."""
        left = 2 + self._label_width(self.list.size.width - 2)
        self.editor.styles.offset = (left, self.list.pointer_row)
        self.editor.styles.width = max(8, self.list.size.width - left)

    def action_find(self) -> None:
        config = self.workspace.config
        helps = {key: setting.help for key, setting in config.settings.items()}
        helps[LENGTH] = f"{LENGTH_HELP} This row also sets train.epochs and train.minutes."
        choices = [Choice(key, helps[key], partial(self._point_at, key)) for key in form_keys(config)]
        self.app.push_screen(Menu("Find a setting", choices))

    def action_save(self) -> None:
        suggested = unused_path(f"my-{self.workspace.experiment.name}", ".toml")
        self.app.push_screen(InputDialog("Save the settings as", str(suggested), self._save))

    def _save(self, typed: str) -> None:
        name = typed_path(typed)
        text = to_toml(relative_to(self.workspace.config, name.parent))
        create_text(name, text.encode(errors="backslashreplace").decode())
        self.workspace.notify(f"Saved. To train it without the playground: nplm-tui run {shell_quoted(name)}")

    def _commit(self) -> None:
        if not self._candidate()[1]:
            self.workspace.edit(self._typed_values())
            self.screen.set_focus(self)

    def _typed_values(self) -> dict[str, Any]:
        if self.key == MORE or (self.key == "finetune.base" and not self.editor.value):
            return {}
        if self.key == LENGTH:  # Choosing one unit of length unsets the others.
            values, config = with_one_length(parse_length(self.editor.value)), self.workspace.config
            return {key: value for key, value in values.items() if value is not None or config.get(key)}
        return {self.key: parse_value(self.key, self.editor.value)}

    def _candidate(self) -> tuple[Config, str]:
        """Return the settings with the typed value, or else the unchanged settings and an error."""
        config = self.workspace.config
        try:
            return config.with_values(self._typed_values()) if self.editing else config, ""
        except UserError as error:
            return config, str(error)

    def _group(self, key: str) -> str:
        return "" if key == MORE else GROUPS[section_of(key)]

    def _label_width(self, width: int) -> int:
        return min(LABEL_WIDTH, width // 2 + 1)

    def _row(self, key: str, width: int) -> Lines:
        if key == MORE:
            return [Text("▾ fold the rest" if self.is_unfolded else f"▸ {self._folded} more settings", MUTED)]
        config, original = self.workspace.config, self.workspace.experiment.config
        label = "how long" if key == LENGTH else key.rpartition(".")[2]
        value, edited = shown(config, key), shown(config, key) != shown(original, key)
        styled = Text(f"{value} *" if edited else value, f"bold {VALIDATION}" if edited else TRAIN)
        return [Text.assemble(fitted(Text(label), self._label_width(width) - 1), " ", styled)]

    def _help_lines(self, width: int) -> Lines:
        if self.key == MORE:
            return wrap("Enter shows or folds the settings that are seldom changed. / finds any.", width)
        setting = self.workspace.config.settings[self.key]
        candidate, problem = self._candidate()
        about = LENGTH_HELP if self.key == LENGTH else setting.help
        if problem:
            return wrap(problem, width, f"bold {BAD}") + wrap(about, width)
        name = "" if self.key == LENGTH else f"{self.key} "
        lines = wrap(Text.assemble((name, "bold"), visible(about)), width)
        if setting.choices:
            lines += wrap("One of: " + ", ".join(map(show, setting.choices)), width, MUTED)
        change = self._typed_values() if self.editing else {self.key: candidate.get(self.key) or 0}
        if self.workspace.needs_new_run(change):
            lines += wrap("Starts a new run; this one is kept.", width, VALIDATION)
        elif self.key == LENGTH and self.workspace.history:
            lines += wrap("More steps continue this run; epochs or minutes start a new one.", width, GOOD)
        elif setting.when == "live":
            lines += wrap("Can change mid-run; the curve marks it.", width, GOOD)
        return lines

    def _paint_about(self, width: int, height: int) -> Lines:
        lines = self._help_lines(width)
        candidate, problem = self._candidate()
        if problem:
            return lines
        lines += [Text()] * max(1, (5 if height < 20 else 7) - len(lines))
        return lines + estimate_lines(self.workspace, candidate, width, height - len(lines))

    def _paint_foot(self, width: int, _: int) -> Lines:
        """Draw the help and the model's size below the list, if the pane is too narrow ("slim")."""
        if not self.has_class("slim"):
            return []
        typed, _problem = self._candidate()
        lines: Lines = []
        if self.is_current:
            most = max(4, min(8, self.area.height // 3))
            lines = (self._help_lines(width) + [Text()] * most)[: most - 1]
            lines += estimate_lines(self.workspace, typed, width, 2)[:1]
        if (spare := self.area.height - self.list.line_count - len(lines) - 2) >= 4:
            lines += size_lines(self.workspace, typed, width, spare)
        return [Text("─" * width, FAINT), *lines] if lines else []
