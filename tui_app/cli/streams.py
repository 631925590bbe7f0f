"""Wrap standard output and error, so that control characters are escaped even when a library prints them."""

import errno
import io
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from engine.text import unicode_escape, visible_with_tabs


class RawStream:
    """A stream that lets escape sequences through. It ignores a closed pipe, so that a run can continue."""

    def __init__(self, stream: TextIO, *, holds_results: bool) -> None:
        self._stream, self._holds_results = stream, holds_results

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self._stream, attribute)

    def write(self, text: str) -> None:
        stream = self._stream
        try:
            stream.write(_encodable(text, stream.encoding))
            stream.flush()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            if self._holds_results and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise  # The disk is full, so the file that should hold the result is incomplete.

    def flush(self) -> None:
        """Every write has already been flushed."""


def _encodable(text: str, encoding: str) -> str:
    """Escape the characters that the encoding lacks. Python's own escapes, like \\xe5, are not valid TOML."""
    lacking = (character for character in set(text) if not character.encode(encoding, "ignore"))
    return text.translate({ord(character): unicode_escape(character) for character in lacking})


class SafeStream(io.TextIOBase):
    """A stream that escapes control characters. It claims to be no terminal, so libraries omit colours."""

    def __init__(self, raw: RawStream) -> None:
        self.raw = raw

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return str(self.raw.encoding)

    def write(self, text: str) -> int:
        self.raw.write(visible_with_tabs(text))
        return len(text)


def safe_stream(name: str) -> SafeStream:
    """Return the current sys.stdout or sys.stderr, wrapped if it is not wrapped already."""
    stream = getattr(sys, name)
    if isinstance(stream, SafeStream):
        return stream
    return SafeStream(RawStream(stream, holds_results=name == "stdout"))


def guard_streams() -> None:
    """Replace stdout and stderr for good, so that usage errors, warnings and tracebacks are escaped too."""
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:  # The parent process closed it.
            setattr(sys, name, Path(os.devnull).open("w", encoding="utf-8"))  # noqa: SIM115
        elif not stream.isatty() and stream.encoding != "ascii":  # ASCII is valid UTF-8 already.
            stream.reconfigure(encoding="utf-8")  # Windows would use the local code page.
        setattr(sys, name, safe_stream(name))


class Notes:
    """The notes about the data that the current command has printed. --json repeats them in its result."""

    def __init__(self) -> None:
        self._notes: list[str] | None = None  # None until data is read

    def add(self, notes: Iterable[str]) -> list[str]:
        """Record notes, and return the new ones. A sweep gets the same notes from each of its runs."""
        known = self._notes or []
        new = [note for note in dict.fromkeys(notes) if note not in known]
        self._notes = known + new
        return new

    def as_json(self) -> dict[str, list[str]]:
        return {} if self._notes is None else {"notes": self._notes}

    def clear(self) -> None:
        self._notes = None


NOTES = Notes()
