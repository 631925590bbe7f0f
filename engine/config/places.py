"""What a name in the settings stands for: something built in, or a file that may have moved."""

import glob
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

from engine.config.data import BUILT_IN_SOURCES
from engine.config.fields import PATH_KEYS
from engine.config.own import OWN_TYPE
from engine.config.root import Config, validated
from engine.errors import UserError
from engine.text import near_miss
from presets import preset_files

BUILT_IN = "builtin:"  # before a name, says that it is not a path
LESSON = "lesson:"  # and the name of a built-in one, in place of a preset
RUN_FILES = ("config.toml", "status.json")
MODEL_FILES = ("config.toml", "nplm-tui.json", "config.json")  # of a run, an export and a hub model
WILDCARDS = frozenset("*?[")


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


def possible_places(path: str, was_in: str | None, is_in: Path) -> list[str]:
    """Where there is something that may be `path`, given that a run which was at `was_in` is now `is_in`.

    What has moved or been copied along with the run comes first, and then the path itself, in case the run
    has moved alone. Formats before 4 did not record `was_in`.
    """
    if (old := _absolute(path)) is None:
        return [path]
    return list(
        dict.fromkeys(str(place) for place in _places(old, was_in, is_in.resolve()) if _exists(place))
    )


def values_found_again(values: Mapping[str, Any], was_in: str | None, is_in: Path) -> dict[str, Any]:
    """A run's settings by dotted key, with every path at the likeliest of its possible places."""
    result = dict(values)
    if was_in == str(is_in.resolve()):
        return result
    for key in PATH_KEYS:
        if isinstance(value := values.get(key), str):
            path, ending = _split(key, value)
            result[key] = next(iter(possible_places(path, was_in, is_in)), path) + ending
    return result


def lost_paths(config: Config) -> list[str]:
    """The settings that name a file or a folder which is not there."""
    paths = {key: _absolute(_split(key, config.get(key) or "")[0]) for key in PATH_KEYS}
    return [key for key, path in paths.items() if path and not _exists(Path(path))]


def with_places(config: Config, places: Mapping[str, Any]) -> Config:
    """The same experiment, with its files elsewhere.

    `Config.with_values` would take another path for other data or another model, and reset what goes with it.
    """
    tables = config.model_dump()
    for key, value in places.items():
        section, _, name = key.rpartition(".")
        if value != config.get(key):
            (tables[section] if section else tables)[name] = value
    return validated(tables)


def without_places(config: Config) -> Config:
    """With each path cut to its last part, for comparing experiments wherever their files are."""
    paths = {key: path for key in PATH_KEYS if (path := _absolute(config.get(key) or ""))}
    return with_places(config, {key: f"./{path.name}" for key, path in paths.items()})


def relative_to(config: Config, folder: Path) -> Config:
    """For a TOML file in `folder`, which then still works after that folder has moved."""
    folder = folder.resolve()
    paths = {key: Path(config.get(key) or "") for key in PATH_KEYS}
    inside = {key: path.relative_to(folder) for key, path in paths.items() if path.is_relative_to(folder)}
    return with_places(config, {key: as_a_path(path.as_posix()) for key, path in inside.items()})


def has_same_name(path: str | None, other: str | None) -> bool:
    """Whether two paths, from any system, end alike."""
    return bool(path and other and PureWindowsPath(path).name == PureWindowsPath(other).name)


def _places(path: PurePath, was_in: str | None, is_in: Path) -> Iterator[Path]:
    if was_in and (old_run := _absolute(was_in)):
        for old, new in zip((old_run, *old_run.parents), (is_in, *is_in.parents), strict=False):
            if path.is_relative_to(old):
                yield new.joinpath(*path.parts[len(old.parts) :])
                break
    yield Path(path)
    # A folder above the path has gone, so it may be one above the run, under another name.
    for old in reversed(path.parents):
        if not os.path.lexists(old):
            yield from (new.joinpath(*path.parts[len(old.parts) :]) for new in is_in.parents)


def _exists(path: Path) -> bool:
    """A pattern exists if it matches anything."""
    if not path.is_absolute():  # it is from another system
        return False
    if os.path.lexists(path):
        return True
    if WILDCARDS.isdisjoint(str(path)):
        return False
    root = next(parent for parent in path.parents if os.path.isdir(parent))  # noqa: PTH112 (never raises)
    return any(glob.iglob(str(path.relative_to(root)), root_dir=root, recursive=True))  # noqa: PTH207


def _absolute(path: str) -> PurePath | None:
    """As the system that wrote it would read it. The name of something built in is no path."""
    return next((each for each in (PureWindowsPath(path), PurePosixPath(path)) if each.is_absolute()), None)


def _split(key: str, value: str) -> tuple[str, str]:
    """The path in a setting, and what follows it: the class, for a user's model."""
    match = OWN_TYPE.fullmatch(value) if key == "model.type" else None
    return (match["file"], value[match.end("file") :]) if match else (value, "")
