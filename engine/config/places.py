"""Resolving the names in the settings. A name means something built in, or a path that may have moved."""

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

BUILT_IN = "builtin:"  # This prefix says that a name is not a path.
LESSON = "lesson:"  # This prefix names a built-in lesson in place of a preset.
RUN_FILES = ("config.toml", "status.json")
MODEL_FILES = ("config.toml", "nplm-tui.json", "config.json")  # in a run, an exported model, a hub model
WILDCARDS = frozenset("*?[")


def built_in_source(name: str, folder: Path) -> str | None:
    """Return the built-in data that `name` means, or None if it is a path from `folder`."""
    return _built_in(name, folder, "data", BUILT_IN_SOURCES, _could_be_data)


def built_in_base(name: str, folder: Path) -> str | None:
    """Return the preset (or "none") that finetune.base, the model to adapt, names. A path gives None."""
    return _built_in(name, folder, "base", [*preset_files(), "none"], _could_be_base)


def built_in_preset(name: str, folder: Path = Path(), *, folders_too: bool = False) -> str | None:
    """Return the built-in preset or lesson that `name` means, or None if it is a path from `folder`.

    Set `folders_too` for a command that also takes a run or a course, where the name could mean a folder.
    """
    could_be_meant = os.path.exists if folders_too else os.path.isfile
    if (bare := name.removeprefix(BUILT_IN)).startswith(LESSON):
        return _built_in(name, folder, "lesson", [bare], could_be_meant)
    return _built_in(name, folder, "preset", preset_files(), could_be_meant)


def as_a_path(path: str | Path) -> str:
    """Spell a path so that no command mistakes it for the name of something built in."""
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
    """A run folder does not count, although it is often named after the data that it was trained on."""
    return path.exists() and not all(map(os.path.isfile, [path / name for name in RUN_FILES]))


def _could_be_base(path: Path) -> bool:
    return any(map(os.path.isfile, [path, *(path / name for name in MODEL_FILES)]))


def candidate_paths(path: str, was_in: str | None, is_in: Path) -> list[str]:
    """List the existing paths that `path` may have moved to, now that its run is in the folder `is_in`.

    `was_in` is the run's original folder, which runs up to release 0.2.0 did not record. A path that moved
    with the run comes first. The original path comes next, in case the run has moved alone.
    """
    if (old := _absolute(path)) is None:
        return [path]
    existing = filter(_exists, _possible_locations(old, was_in, is_in.resolve()))
    return list(dict.fromkeys(map(str, existing)))


def values_found_again(values: Mapping[str, Any], was_in: str | None, is_in: Path) -> dict[str, Any]:
    """Return a run's settings by dotted key, with each path updated to where it most likely is now."""
    result = dict(values)
    if was_in == str(is_in.resolve()):
        return result
    for key in PATH_KEYS:
        if isinstance(value := values.get(key), str):
            path, ending = _split(key, value)
            result[key] = next(iter(candidate_paths(path, was_in, is_in)), path) + ending
    return result


def lost_paths(config: Config) -> list[str]:
    """Return the keys of the settings that name a missing file or folder."""
    paths = {key: _absolute(_split(key, config.get(key) or "")[0]) for key in PATH_KEYS}
    return [key for key, path in paths.items() if path and not _exists(Path(path))]


def with_paths(config: Config, places: Mapping[str, Any]) -> Config:
    """Return the same experiment with its files at other paths.

    `Config.with_values` would treat a new path as new data or a new model, and reset the related settings.
    """
    tables = config.model_dump()
    for key, value in places.items():
        section, _, name = key.rpartition(".")
        if value != config.get(key):
            (tables[section] if section else tables)[name] = value
    return validated(tables)


def without_places(config: Config) -> Config:
    """Cut each path to its file name, so that experiments compare equal wherever their files are."""
    paths = {key: path for key in PATH_KEYS if (path := _absolute(config.get(key) or ""))}
    return with_paths(config, {key: f"./{path.name}" for key, path in paths.items()})


def relative_to(config: Config, folder: Path) -> Config:
    """Make the paths inside `folder` relative, so that a TOML file there still works if the folder moves."""
    folder = folder.resolve()
    paths = {key: Path(config.get(key) or "") for key in PATH_KEYS}
    inside = {key: path.relative_to(folder) for key, path in paths.items() if path.is_relative_to(folder)}
    return with_paths(config, {key: as_a_path(path.as_posix()) for key, path in inside.items()})


def has_same_name(path: str | None, other: str | None) -> bool:
    """Return whether two paths, from any operating system, have the same last part."""
    return bool(path and other and PureWindowsPath(path).name == PureWindowsPath(other).name)


def _possible_locations(path: PurePath, was_in: str | None, is_in: Path) -> Iterator[Path]:
    if was_in and (old_run := _absolute(was_in)):
        for old, new in zip((old_run, *old_run.parents), (is_in, *is_in.parents), strict=False):
            if path.is_relative_to(old):
                yield new.joinpath(*path.parts[len(old.parts) :])
                break
    yield Path(path)
    # If a parent folder of the path is gone, it may have been renamed, and now be a parent of the run.
    for old in reversed(path.parents):
        if not os.path.lexists(old):
            yield from (new.joinpath(*path.parts[len(old.parts) :]) for new in is_in.parents)


def _exists(path: Path) -> bool:
    """Return whether the path exists. A glob pattern exists if it matches anything."""
    if not path.is_absolute():  # The path is from another operating system.
        return False
    if os.path.lexists(path):
        return True
    if WILDCARDS.isdisjoint(str(path)):
        return False
    root = next(parent for parent in path.parents if os.path.isdir(parent))  # noqa: PTH112 (never raises)
    return any(glob.iglob(str(path.relative_to(root)), root_dir=root, recursive=True))  # noqa: PTH207


def _absolute(path: str) -> PurePath | None:
    """Parse an absolute Windows or POSIX path. Return None for anything else, such as a built-in name."""
    return next((each for each in (PureWindowsPath(path), PurePosixPath(path)) if each.is_absolute()), None)


def _split(key: str, value: str) -> tuple[str, str]:
    """Split a setting's value into its path and the rest, which is ":Class" for a user's model."""
    match = OWN_TYPE.fullmatch(value) if key == "model.type" else None
    return (match["file"], value[match.end("file") :]) if match else (value, "")
