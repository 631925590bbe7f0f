"""Standard output and error. A closed pipe or a vanished terminal never interrupts a run."""

import errno
import json
import math
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from tui_app.cli.notes import NOTES
from tui_app.text import one_line, visible


class SafeStream:
    """Drops what cannot be written."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(getattr(sys, self._name), attribute)

    def write(self, text: str) -> None:
        stream = getattr(sys, self._name)
        try:
            stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
            stream.flush()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            if self._name == "stdout" and error.errno == errno.ENOSPC:
                raise  # someone does want this result, and has not got it

    def flush(self) -> None:
        """Every write is flushed already."""


def console(name: str = "stdout") -> Console:
    stream: Any = SafeStream(name)
    return Console(file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: RenderableType) -> None:
    """Part of a command's result."""
    if isinstance(message, str):
        SafeStream("stdout").write("\t".join(map(visible, message.split("\t"))) + "\n")
    else:
        console().print(message)


def tell(message: str) -> None:
    """Progress or a warning."""
    console("stderr").print(visible(message))


def say_json(result: dict[str, Any]) -> None:
    SafeStream("stdout").write(json.dumps(_strict(NOTES.as_json() | result), allow_nan=False) + "\n")


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def say_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False, show_header=any(headings))
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text("\n".join(map(one_line, cell.split("\n")))) for cell in row))
    out = console()
    if not out.is_terminal:
        out.width = 1000  # a pipe has no edge to wrap at
    with out.capture() as captured:
        out.print(table, soft_wrap=False)
    out.file.write("".join(line.rstrip() + "\n" for line in captured.get().splitlines()))


def chart_size() -> tuple[int, int] | None:
    """None where a chart would only be clutter: in a pipe, or where its characters cannot be shown."""
    out = console()
    return (min(out.width, 110), 16) if out.is_terminal and out.encoding.startswith("utf") else None
