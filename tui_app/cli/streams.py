"""Standard output and error. Whatever is printed to them, by us or by a library, arrives as text."""

import errno
import io
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from engine.text import unicode_escape, visible_with_tabs


class RawStream:
    """Passes escape sequences on. A closed pipe or a vanished terminal never interrupts a run."""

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
                raise  # someone does want this result, and has not got it

    def flush(self) -> None:
        """Every write is flushed already."""


def _encodable(text: str, encoding: str) -> str:
    """What the encoding lacks becomes an escape that TOML reads too, which Python's own \\xe5 is not."""
    lacking = (character for character in set(text) if not character.encode(encoding, "ignore"))
    return text.translate({ord(character): unicode_escape(character) for character in lacking})


class SafeStream(io.TextIOBase):
    """Spells out control characters. It claims to be no terminal, so that libraries send it no colours."""

    def __init__(self, raw: RawStream) -> None:
        self.raw = raw

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return str(self.raw.encoding)

    def write(self, text: str) -> int:
        self.raw.write(visible_with_tabs(text))
        return len(text)


def safe_stream(name: str) -> SafeStream:
    """sys.stdout or sys.stderr, as it is now."""
    stream = getattr(sys, name)
    if isinstance(stream, SafeStream):
        return stream
    return SafeStream(RawStream(stream, holds_results=name == "stdout"))


def guard_streams() -> None:
    """For the life of the process, so that usage errors, warnings and tracebacks are covered too."""
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:  # closed by whoever started us
            setattr(sys, name, Path(os.devnull).open("w", encoding="utf-8"))  # noqa: SIM115
        elif not stream.isatty() and stream.encoding != "ascii":  # plain ASCII is UTF-8 already
            stream.reconfigure(encoding="utf-8")  # Windows would use the local code page
        setattr(sys, name, safe_stream(name))


class Notes:
    def __init__(self) -> None:
        self._notes: list[str] | None = None  # None until data is read

    def add(self, notes: Iterable[str]) -> list[str]:
        """Returns those that are new: a sweep reads the same file for every run."""
        known = self._notes or []
        new = [note for note in dict.fromkeys(notes) if note not in known]
        self._notes = known + new
        return new

    def as_json(self) -> dict[str, list[str]]:
        return {} if self._notes is None else {"notes": self._notes}

    def clear(self) -> None:
        self._notes = None


NOTES = Notes()
