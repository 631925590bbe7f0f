"""The user's model file: edit it, notice when it changes, and ask for consent before its code runs."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from textual.app import App, SuspendNotSupported

from engine.config.exercises import hand_out, read_attempt, unsolved
from engine.config.fields import unquoted
from engine.config.files import parse_value
from engine.config.own import OwnSettings
from engine.errors import UserError
from engine.service.commands import Command
from engine.user_code.consent import is_trusted, readable_copy, trust
from engine.user_code.templates import template_names, write_template
from tui_app.playground.dialogs import Choice, InputDialog, Menu
from tui_app.playground.files import typed_path, unused_path
from tui_app.playground.workspace import Workspace

USUAL_EDITORS = ("nano", "vi", "notepad")


class OwnFile:
    def __init__(self, app: App[None], workspace: Workspace, start_run: Callable[[], None]) -> None:
        self._app, self._workspace, self._start_run = app, workspace, start_run
        # This is what `_save_stamp` last returned. A different stamp means that the file was saved since.
        self._seen: tuple[Path, int | None] | None = None

    @property
    def is_blank(self) -> bool:
        """Whether the model is an exercise that has yet to be written."""
        if not ((model := self._model) and model.exercise):
            return False
        return self._workspace.next_code == unsolved(model.exercise)

    def tick(self, is_typing: bool) -> None:
        """Ask for consent, or offer to train a changed file, but not while the user is typing in a field."""
        workspace = self._workspace
        if not is_typing and (untrusted := workspace.untrusted):
            workspace.untrusted = None
            self._ask_consent(*untrusted)
        elif model := self._model:
            before, now = self._seen, _save_stamp(model.file)
            is_same_file = before is not None and before[0] == model.file
            has_changed = is_same_file and before != now and now[1] is not None
            if has_changed and is_typing:
                if not workspace.banner:
                    workspace.notify(f"{model.file_name} has changed. Press esc to be offered a run.")
                return
            self._seen = now
            if has_changed:
                self._offer_to_train(model, is_own_edit=is_trusted(model))

    def edit(self) -> None:
        """Open the model's file in the editor. For a built-in model, first copy its template to a file."""
        if model := self._model:
            if model.exercise:
                hand_out(model.exercise, model.file)
            if not model.file.exists():
                raise UserError(f"{model.file} is gone. The run's folder has a copy, model.py.")
            # An edit counts as the user's own code if they trusted the file before the edit. The check
            # reads the file itself, because its text may differ from the copy in the settings.
            is_own_edit = is_trusted(_with_file_text(model))
            self._open_in_editor(model.file)
            self._seen = _save_stamp(model.file)
            if is_own_edit:
                trust(_with_file_text(model))
            self._offer_to_train(model, is_own_edit=is_own_edit)
            return
        config = self._workspace.config
        if config.finetune:
            raise UserError("The base decides this model. To write your own, open a preset without one.")
        family = config.model.family if config.model.learns_by_gradient else template_names()[0]
        suggested = str(unused_path(f"my_{family}", ".py"))
        about = "It is a short, plain version, with sizes of its own. Your editor opens on it."
        question = InputDialog(
            f"Write your own {family} as", suggested, lambda name: self._write(name, family), about
        )
        self._app.push_screen(question)

    @property
    def _model(self) -> OwnSettings | None:
        config = self._workspace.config
        return config.model if isinstance(config.model, OwnSettings) and not config.decided_by_base else None

    def _write(self, typed: str, family: str) -> None:
        file = typed_path(typed)
        write_template(file, family)
        config = self._workspace.config.with_values({"model.type": parse_value("model.type", str(file))})
        trust(config.model)
        self._workspace.set_aside(config)
        self._workspace.requests.forget(Command)  # Earlier results describe the built-in model.
        self._app.call_later(self._app.simulate_key, "E")  # E opens the editor once the dialog closes.

    def _offer_to_train(self, model: OwnSettings, *, is_own_edit: bool) -> None:
        """Offer to train the file as it now is, unless the open run already has that code."""
        workspace = self._workspace
        values = model.as_the_file_is_now()
        is_new = workspace.config.with_values(values).model != model
        if workspace.history and not is_new:
            workspace.edited_code = {}
            return
        workspace.take_edited_code(values)
        last = workspace.history or workspace.previous
        choices = [
            Choice("train it", "as a new run, drawn over the last" if last else "as a new run", self._train),
            Choice("not now", "x starts it later", lambda: None),
        ]
        heading = f"{model.file_name} has changed" if is_new else f"Train {model.file_name}?"
        gone = [f"Your {key} no longer applies." for key in values if key != "model.code"]
        kept = f"{last.run.path} is kept." if last else "Each run keeps the code that it began with."
        about = [*gone, kept]
        if not (is_own_edit or is_trusted(workspace.next_config.model)):
            choices.reverse()  # The default answer must not be a yes to someone else's code.
            about.insert(0, "You have not agreed to run this code, which could do anything that you can.")
        self._app.push_screen(Menu(heading, choices, " ".join(about)), lambda _: self._reread_if_saved())

    def _reread_if_saved(self) -> None:
        """Read the file again if it was saved while the menu that offers to train it was on screen."""
        if (model := self._model) and (now := _save_stamp(model.file)) != self._seen:
            with suppress(UserError, OSError):  # The next tick reports a broken file.
                self._workspace.take_edited_code(model.as_the_file_is_now())
                self._seen = now

    def _train(self) -> None:
        self._reread_if_saved()
        trust(self._workspace.next_config.model)
        self._start_run()

    def _ask_consent(self, model: OwnSettings, was_training: bool) -> None:
        def agree() -> None:
            trust(model)
            self._workspace.requests.forget(Command)  # The panes will then repeat their requests.
            if was_training:
                self._workspace.train()

        def read() -> None:
            self._open_in_editor(readable_copy(model))
            self._workspace.untrusted = model, was_training

        choices = [
            Choice("no", "leave it", lambda: None),
            Choice("read it", "in your editor", read),
            Choice("yes", "run it, and remember that", agree),
        ]
        about = f"It could do anything that you can. The code is in {readable_copy(model)}"
        self._app.push_screen(Menu(f"Run the Python code of {model.title}?", choices, about))

    def _open_in_editor(self, file: Path) -> None:
        """Hand the terminal to the editor until it closes. Training goes on, in its own thread."""
        command = [*editor_command(), str(file.absolute())]
        failure = None
        try:
            with self._app.suspend():
                try:  # Textual would not take the terminal back after an exception.
                    subprocess.run(command, check=False)
                except OSError as error:
                    failure = error
        except SuspendNotSupported:  # There is no terminal to hand over.
            subprocess.run(command, check=False)
        if failure:
            raise UserError(f"The editor {command[0]} did not start: {failure.strerror}. Set $EDITOR.")


def editor_command() -> list[str]:
    if chosen := os.environ.get("EDITOR") or os.environ.get("VISUAL"):
        with suppress(ValueError):
            words = [chosen] if shutil.which(chosen) else shlex.split(chosen, posix=sys.platform != "win32")
            program, *arguments = map(unquoted, words)
            if found := shutil.which(program):
                return [found, *arguments]
        raise UserError(f"$EDITOR is {chosen}, and there is no such program.")
    if found := next(filter(None, map(shutil.which, USUAL_EDITORS)), None):
        return [found]
    raise UserError("No editor was found. Set $EDITOR, or edit the file elsewhere: a change is noticed.")


def _with_file_text(model: OwnSettings) -> OwnSettings:
    """Return the settings with the file's current text, even if that is not valid Python."""
    return model.model_copy(update={"code": read_attempt(model.file)})


def _save_stamp(file: Path) -> tuple[Path, int | None]:
    """Return the file and a number that changes with each save.

    The number is None while the file is missing or empty, as it may be half way through a save.
    """
    with suppress(OSError):
        if (stat := file.stat()).st_size:
            return file, stat.st_mtime_ns + stat.st_size
    return file, None
