"""The file picker, names for new files, and the child process that writes a report or a hand-in."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from engine.config.fields import unquoted
from engine.errors import UserError
from engine.runs.folder import numbered_paths
from engine.text import significant
from tui_app.playground.dialogs import Choice, Menu
from tui_app.playground.workspace import Workspace
from tui_app.text import compact

MOST_LISTED = 500


def unused_path(name: str, suffix: str) -> Path:
    return next(path for path in numbered_paths(name, suffix) if not os.path.lexists(path))


def typed_path(typed: str) -> Path:
    if not (name := unquoted(typed.strip())):
        raise UserError("Give a file name.")
    return Path(os.path.expanduser(name))


class FilePicker(Menu):
    """A menu of the folder in the typed path, filtered by whatever follows the last separator."""

    KEYS = "`↑↓` choose  `enter` open  `esc` cancel"

    def __init__(self, use: Callable[[Path], None]) -> None:
        super().__init__("Train on your own file", (), "A list, running text, a table, or a folder of texts.")
        self._use = use
        self.field.placeholder = "type or paste a path"
        self.list.items = self.matching("")

    def on_mount(self) -> None:
        self.add_class("tall")

    def matching(self, typed: str) -> Sequence[Choice]:
        prefix, start = os.path.split(_unescaped(typed))
        folder = Path(os.path.expanduser(prefix))
        try:
            with os.scandir(folder) as entries:
                found = [entry for entry in entries if _matches(entry.name, start)]
        except OSError as error:
            self.problem = f"{prefix}: {error.strerror}."
            return ()
        found.sort(key=lambda entry: (entry.name != start, entry.name.lower()))
        choices = [self._choice(folder / entry.name, prefix) for entry in found[:MOST_LISTED]]
        if not start:
            above = os.path.normpath(_folder_text(str(folder) if prefix == "~" else prefix, os.pardir))
            choices.append(Choice("./", "this whole folder", partial(self._pick, folder)))
            choices.append(Choice("../", "the folder above", partial(self._enter, _folder_text(above))))
        return choices

    def accept(self) -> None:
        self.action_move(0)
        if choice := self.list.current:
            choice.act()

    def _choice(self, path: Path, prefix: str) -> Choice:
        try:
            if path.is_dir():
                return Choice(f"{path.name}/", "", partial(self._enter, _folder_text(prefix, path.name)))
            size = f"{compact(significant(path.stat().st_size, 2))}B"
        except OSError as error:
            size = error.strerror or ""
        return Choice(path.name, size, partial(self._pick, path))

    def _enter(self, folder: str) -> None:
        self.field.fill(folder, selected=False)
        self.action_move(0)

    def _pick(self, path: Path) -> None:
        self.dismiss()
        self._use(path)


def _unescaped(typed: str) -> str:
    """Remove the quotes or backslashes that a path has when it is pasted or dropped on the terminal."""
    path = unquoted(typed.strip())
    return path.replace("\\ ", " ") if os.path.sep == "/" else path


def _folder_text(*parts: str) -> str:
    """Join the parts, and end with a separator so that the picker lists the folder's contents."""
    return os.path.join(*parts, "")  # noqa: PTH118


def _matches(name: str, typed: str) -> bool:
    return typed.lower() in name.lower() and (typed.startswith(".") or not name.startswith("."))


async def write_report(workspace: Workspace, run_dirs: Sequence[Path]) -> None:
    to = unused_path(f"{run_dirs[0].name}-report", ".html")
    workspace.notify(f"Writing {to}…")
    await _run_cli(workspace, "report", *(str(path.absolute()) for path in run_dirs), f"--to={to}")


async def write_hand_in(workspace: Workspace, course: Path, name: str) -> None:
    workspace.notify("Writing your hand-in…")
    await _run_cli(workspace, "hand-in", str(course), f"--name={name}", must_finish=True)


async def _run_cli(workspace: Workspace, command: str, *arguments: str, must_finish: bool = False) -> None:
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", "tui_app", command, *arguments, "--json"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    try:
        result, stderr = await asyncio.to_thread(child.communicate)
    finally:
        if not must_finish:  # Kill the child, or a playground that is closing would wait for it.
            child.kill()
    if child.returncode:
        last_line = stderr.decode(errors="replace").strip().rpartition("\n")[2]
        workspace.notify(f"No {command} was written. {last_line}", is_error=True)
    else:
        workspace.notify(f"Wrote {json.loads(result)['file']}. It opens in a browser.", stays=True)
