"""The form: one list generated from the settings, and one field that edits the row at the pointer."""

from collections.abc import Sequence
from functools import partial
from os.path import expanduser
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Label

from engine.config import Config
from engine.config.fields import show, unquoted
from engine.config.files import parse_value, to_toml
from engine.config.root import SETTINGS, mentioned_settings
from engine.errors import UserError
from engine.service.commands import DescribeData, Measure, Sweep
from engine.text import shell_quoted
from tui_app.charts.palette import BAD, GOOD, MUTED, TRAIN, VALIDATION
from tui_app.playground.dialogs import Choice, Menu, Question
from tui_app.playground.estimate import estimate_lines
from tui_app.playground.files import unused_path
from tui_app.playground.panes.pane import Action, Pane
from tui_app.playground.values import form_keys, neighbour, shown
from tui_app.playground.widgets.chooser import Chooser, move_keys
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.field import Field
from tui_app.playground.widgets.lines import Lines, fitted, wrap

KEY_WIDTH = max(map(len, SETTINGS)) + 1


class SettingsPane(Pane):
    ID, LABEL, KEY = "settings", "Edit", "e"
    ABOUT = "Every setting, with the model's size and the time it takes."
    BINDINGS: ClassVar[list[BindingType]] = [
        *move_keys("choose"),
        Binding("enter", "edit", "edit", tooltip="Edit it, or just type a number; ↑↓ then step the value"),
        Binding("slash", "find", "find", key_display="/", tooltip="Find a setting by its name or meaning"),
        Binding("ctrl+s", "save", "save TOML", tooltip="Save the settings as a file that run accepts"),
    ]

    FIELD_KEYS: ClassVar = [("enter", "apply"), ("↑↓", "step the value")]

    def compose(self) -> ComposeResult:
        self.list: Chooser[str] = Chooser(self._paint_list)
        self.editor, self.editor_label = Field(self._commit), Label()
        self.editor_row = Horizontal(self.editor_label, self.editor, classes="fields", id="editor")
        with Horizontal():
            yield self.list
            yield Drawing(self._paint_about, classes="aside")
        yield self.editor_row

    def arrive(self) -> None:
        self.tick()
        # An error or a lesson that names a setting leads straight to it.
        lesson = self.workspace.experiment.lesson
        failure = self.requests.failure(DescribeData)
        named = failure.settings if failure else mentioned_settings(lesson.look_for if lesson else "")
        if key := next((key for key in named if key in self.list.items), None):
            self.list.index = self.list.items.index(key)

    @property
    def key(self) -> str:
        current = self.list.current  # a model's option may just have gone
        return current if current and current in self.workspace.config.settings else "seed"

    @property
    def editing(self) -> bool:
        return self.screen.focused is self.editor

    def tick(self) -> bool:
        key, keys = self.list.current, form_keys(self.workspace.config)
        changed = keys != self.list.items
        if changed:
            self.list.items, self.list.index = keys, keys.index(key) if key in keys else 0
        self.editor_row.display = self.editing
        # Measuring builds a model and takes steps: never for a half-typed value, or at a run's expense.
        if self.workspace.training or self.requests.running(Sweep):
            self.requests.forget(Measure)
        elif not self.editing:
            self.requests.keep_fresh(Measure(self.workspace.config))
        return changed

    def on_hide(self) -> None:
        if self.requests.running(Measure):
            self.requests.forget(Measure)

    def space(self) -> Action:
        return self.train_there()

    def typed(self, character: str) -> None:
        if character.isdecimal():
            self.action_edit()
            self.editor.fill(character, selected=False)

    def action_move(self, rows: int) -> None:
        if self.editing:
            config = self.workspace.config
            setting = config.settings[self.key]
            now = setting.parse(self.editor.value)
            if now is None and not setting.choices:  # from what it comes to while it is unset
                now = config.model.implied().get(self.key.removeprefix("model."))
            value = neighbour(setting, now, 1 if rows < 0 else -1)
            self.editor.fill(show(value))
        else:
            self.list.scroll_lines(rows)

    def action_edit(self) -> None:
        self.editor_label.update(f"{self.key} =")
        self.editor_row.display = True
        self.editor.fill(show(self.workspace.config.get(self.key)))
        self.screen.set_focus(self.editor)

    def action_find(self) -> None:
        def point_at(key: str) -> None:
            self.list.index = self.list.items.index(key)

        settings = self.workspace.config.settings
        choices = [Choice(key, settings[key].help, partial(point_at, key)) for key in self.list.items]
        self.app.push_screen(Menu("Find a setting", choices))

    def action_save(self) -> None:
        suggested = unused_path(f"my-{self.workspace.experiment.name}", ".toml")
        self.app.push_screen(Question("Save the settings as", str(suggested), self._save))

    def _save(self, typed: str) -> None:
        if not (name := unquoted(typed.strip())):
            raise UserError("Give a file name.")
        with Path(expanduser(name)).open("x", encoding="utf-8", errors="backslashreplace") as file:
            file.write(to_toml(self.workspace.config))
        self.workspace.notify(f"Saved. To train it without the playground: nplm-tui run {shell_quoted(name)}")

    def _commit(self) -> None:
        candidate, problem = self._candidate()
        if not problem:
            self.workspace.edit({self.key: candidate.get(self.key)})
            self.screen.set_focus(self)

    def _candidate(self) -> tuple[Config, str]:
        """The settings with what is being typed; or as they are, and what is wrong with it."""
        config = self.workspace.config
        if not self.editing or (self.key == "finetune.base" and not self.editor.value):
            return config, ""
        try:
            return config.with_values({self.key: parse_value(self.key, self.editor.value)}), ""
        except UserError as error:
            return config, str(error)

    def _paint_list(self, keys: Sequence[str], width: int) -> Lines:
        config, original = self.workspace.config, self.workspace.experiment.config
        key_width = min(max(KEY_WIDTH, *(len(key) + 1 for key in keys), 0), max(KEY_WIDTH, width - 8))
        lines = [Text("setting".ljust(key_width) + "value", MUTED)]
        for key in keys:
            section, dot, name = key.rpartition(".")
            label = fitted(Text.assemble((section + dot, MUTED), name), key_width)
            edited = config.get(key) != original.get(key)
            value = Text(shown(config, key) + " *" * edited, f"bold {VALIDATION}" if edited else TRAIN)
            lines.append(Text.assemble(label, value))
        return lines

    def _paint_about(self, width: int, height: int) -> Lines:
        setting = self.workspace.config.settings[self.key]
        candidate, problem = self._candidate()
        if problem:
            return wrap(problem, width, f"bold {BAD}") + wrap(setting.help, width)
        lines = wrap(setting.help, width, "bold")
        if setting.choices:
            lines += wrap("One of: " + ", ".join(map(show, setting.choices)), width, MUTED)
        if self.workspace.needs_new_run({self.key: candidate.get(self.key) or 0}):
            lines += wrap("Starts a new run; this one is kept.", width, VALIDATION)
        elif setting.when == "live":
            lines += wrap("Can change mid-run; the curve marks it.", width, GOOD)
        lines += [Text()] * max(1, (5 if height < 20 else 7) - len(lines))
        return lines + estimate_lines(self.workspace, candidate, width, height - len(lines))
