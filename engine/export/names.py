"""Shortens paths for reports and exports. A full path reveals a user's name and their folders."""

import re
from collections.abc import Iterable
from itertools import takewhile
from os.path import expanduser
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

from engine.config import Config
from engine.config.fields import PATH_KEYS
from engine.config.places import as_a_path

PATH_START = r"(?<![\w.:/\\])"  # A path cannot start inside a word, a URL or another path.
ROOT = r"(?:[A-Za-z]:|\\)?[/\\][^\s/\\]+"  # This includes the first folder, or a server's name.
FOLDERS = r"[/\\](?:[^\s/\\]+[/\\])*"  # This matches everything up to a file's name.


class ShortNames:
    """Shortens each path to its last part, plus as many folders as it takes to tell equal names apart."""

    def __init__(self, configs: Iterable[Config], folders: Iterable[Path] = ()) -> None:
        values = [config.get(key) for config in configs for key in PATH_KEYS]
        paths = {_home(), *folders, *(path for value in values if (path := _path_before_wildcard(value)))}
        parts = {str(path): _parts(path) for path in paths if path.name}
        self._names = {path: _shortest_ending(own, list(parts.values())) for path, own in parts.items()}
        longest_first = sorted(self._names, key=len, reverse=True)
        known = (rf"{re.escape(path)}(?![\w-])(?:{FOLDERS})?" for path in longest_first)
        self._paths = re.compile(f"{PATH_START}(?:{'|'.join([*known, ROOT + FOLDERS])})")

    def text(self, text: str | Path) -> str:
        """Shorten every path in a text. A path that this object was not given loses its folders too."""
        return self._paths.sub(lambda path: self._names.get(path[0], ""), str(text))

    def value(self, key: str, value: Any) -> Any:
        if key not in PATH_KEYS or not (path := _path_before_wildcard(value)):
            return value
        name = self._names.get(str(path), path.name) + value[len(str(path)) :]
        return as_a_path(name)

    def config(self, config: Config) -> Config:
        paths = {key: self.value(key, value) for key in PATH_KEYS if (value := config.get(key))}
        if code := config.get("model.code"):  # With the code given, the model's file need not exist.
            paths["model.code"] = code
        return config.with_values(paths)


def _path_before_wildcard(value: str | None) -> PurePath | None:
    """Return an absolute POSIX or Windows path up to its first wildcard, or None for any other value."""
    for flavour in (PurePosixPath, PureWindowsPath):
        if (path := flavour(value or "")).is_absolute():
            return flavour(*takewhile(lambda part: "*" not in part, path.parts))
    return None


def _home() -> Path:
    return Path(expanduser("~")).resolve()  # A run's paths are resolved too.


def _parts(path: PurePath) -> tuple[str, ...]:
    """Split a path into its parts, with ~ for the home folder, whose name is often the user's name."""
    home = _home()
    return ("~", *path.relative_to(home).parts) if path.is_relative_to(home) else path.parts[1:]


def _shortest_ending(parts: tuple[str, ...], all_paths: list[tuple[str, ...]]) -> str:
    length = 1
    while any(other != parts and other[-length:] == parts[-length:] for other in all_paths):
        length += 1
    return "/".join(parts[-length:])
