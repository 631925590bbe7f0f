"""Telling the name of something built in from the path of a file or a folder with the same name."""

import os
from collections.abc import Callable, Collection
from pathlib import Path

from engine.config.data import BUILT_IN_SOURCES
from engine.errors import UserError
from engine.text import near_miss
from presets import preset_files

BUILT_IN = "builtin:"  # before a name, says that it is not a path
LESSON = "lesson:"  # and the name of a built-in one, in place of a preset
RUN_FILES = ("config.toml", "status.json")
MODEL_FILES = ("config.toml", "nplm-tui.json", "config.json")  # of a run, an export and a hub model


def built_in_source(name: str, folder: Path) -> str | None:
    """The built-in data that `name` stands for, or None if it is a path from `folder`."""
    return _built_in(name, folder, "data", BUILT_IN_SOURCES, _could_be_data)


def built_in_base(name: str, folder: Path) -> str | None:
    """The preset that a value of finetune.base stands for, or "none", or None if it is a path."""
    return _built_in(name, folder, "base", [*preset_files(), "none"], _could_be_base)


def built_in_preset(name: str, folder: Path = Path(), *, folders_too: bool = False) -> str | None:
    """The built-in preset or lesson that `name` stands for, or None if it is a path from `folder`.

    `folders_too` is for a command that also takes a run or a course. No other can mean a folder.
    """
    could_be_meant = os.path.exists if folders_too else os.path.isfile
    if (bare := name.removeprefix(BUILT_IN)).startswith(LESSON):
        return _built_in(name, folder, "lesson", [bare], could_be_meant)
    return _built_in(name, folder, "preset", preset_files(), could_be_meant)


def as_a_path(path: str | Path) -> str:
    """A path, spelt so that no command takes it for the name of something built in."""
    is_a_name = str(path) in (*BUILT_IN_SOURCES, *preset_files(), "none")
    return f"./{path}" if is_a_name else str(path)


def _built_in(
    name: str, folder: Path, what: str, known: Collection[str], could_be_meant: Callable[[Path], bool]
) -> str | None:
    if name.startswith(BUILT_IN):
        if (bare := name.removeprefix(BUILT_IN)) not in known:
            raise UserError(f"There is no built-in {what} called {bare}.{near_miss(bare, list(known))}")
        return bare
    if name not in known:
        return None
    if could_be_meant(path := folder / name):
        other = "folder" if path.is_dir() else "file"
        raise UserError(
            f"{name} could be the built-in {what} or the {other} {path.absolute()}. "
            f"Write {BUILT_IN}{name} for the first, or ./{name} for the second."
        )
    return name


def _could_be_data(path: Path) -> bool:
    """A run is no data, and it is often named after the data that it was trained on."""
    return path.exists() and not all(map(os.path.isfile, [path / name for name in RUN_FILES]))


def _could_be_base(path: Path) -> bool:
    return any(map(os.path.isfile, [path, *(path / name for name in MODEL_FILES)]))
