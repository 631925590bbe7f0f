"""Paths as others get to see them. A full one gives away its owner's name and how their disk is laid out."""

import re
from collections.abc import Iterable
from itertools import takewhile
from os.path import expanduser
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

from engine.config import Config
from engine.config.fields import PATH_KEYS
from engine.config.places import as_a_path

PATH_START = r"(?<![\w.:/\\])"
ROOT = r"(?:[A-Za-z]:|\\)?[/\\][^\s/\\]+"  # with the first folder, or a server's name
FOLDERS = r"[/\\](?:[^\s/\\]+[/\\])*"  # up to a file's name


class ShortNames:
    """A path is known by its last part. Those that share one keep as many folders as tell them apart."""

    def __init__(self, configs: Iterable[Config], folders: Iterable[Path] = ()) -> None:
        values = [config.get(key) for config in configs for key in PATH_KEYS]
        paths = {_home(), *folders, *(path for value in values if (path := _fixed_part(value)))}
        parts = {str(path): _parts(path) for path in paths if path.name}
        self._names = {path: _shortest_ending(own, list(parts.values())) for path, own in parts.items()}
        longest_first = sorted(self._names, key=len, reverse=True)
        known = (rf"{re.escape(path)}(?![\w-])(?:{FOLDERS})?" for path in longest_first)
        self._paths = re.compile(f"{PATH_START}(?:{'|'.join([*known, ROOT + FOLDERS])})")

    def text(self, text: str | Path) -> str:
        """A path, or a message that may quote some. One that was not foreseen loses its folders too."""
        return self._paths.sub(lambda path: self._names.get(path[0], ""), str(text))

    def value(self, key: str, value: Any) -> Any:
        if key not in PATH_KEYS or not (path := _fixed_part(value)):
            return value
        name = self._names.get(str(path), path.name) + value[len(str(path)) :]
        return as_a_path(name)

    def config(self, config: Config) -> Config:
        paths = {key: self.value(key, value) for key in PATH_KEYS if (value := config.get(key))}
        # With its text given, a model's file need not be where its short name says.
        return config.with_values(
            paths | {"model.code": code} if (code := config.get("model.code")) else paths
        )


def _fixed_part(value: str | None) -> PurePath | None:
    """An absolute path from any system, up to its first wildcard."""
    for flavour in (PurePosixPath, PureWindowsPath):
        if (path := flavour(value or "")).is_absolute():
            return flavour(*takewhile(lambda part: "*" not in part, path.parts))
    return None


def _home() -> Path:
    return Path(expanduser("~")).resolve()  # as a run's paths are


def _parts(path: PurePath) -> tuple[str, ...]:
    """The home folder is named after its owner, so it goes by ~."""
    home = _home()
    return ("~", *path.relative_to(home).parts) if path.is_relative_to(home) else path.parts[1:]


def _shortest_ending(parts: tuple[str, ...], everyone: list[tuple[str, ...]]) -> str:
    length = 1
    while any(other != parts and other[-length:] == parts[-length:] for other in everyone):
        length += 1
    return "/".join(parts[-length:])
