"""Print a command's output. Control characters in any text are escaped before they reach the terminal.

Rich is imported on first use, so that --help does not wait for it.
"""

import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len

from engine.text import visible
from tui_app.cli.streams import NOTES, safe_stream
from tui_app.text import figure

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

    from engine.runs.status import RunStatus

LONG_TABLE = 1000  # Rich takes a second to lay out a few thousand rows, so longer tables bypass it.


def console(name: str = "stdout") -> "Console":
    """Return a console that writes no escape sequences other than its own colours and cursor moves."""
    from rich.console import Console
    from rich.segment import Segment

    class SafeConsole(Console):
        def render(self, renderable: "RenderableType", options: Any = None) -> Iterable[Segment]:
            for text, style, control in super().render(renderable, options):
                yield Segment(text if control else visible(text), style, control)

    stream: Any = safe_stream(name).raw
    return SafeConsole(file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True)


def to_stdout(message: "RenderableType", end: str = "\n") -> None:
    if isinstance(message, str):
        safe_stream("stdout").write(message + end)
    else:
        console().print(message, end=end)


def to_stderr(message: str) -> None:
    console("stderr").print(visible(message))


def print_json(result: dict[str, Any]) -> None:
    to_stdout(json.dumps(_json_safe(NOTES.as_json() | result), allow_nan=False))


def _json_safe(value: Any) -> Any:
    """Convert a value for strict JSON, which has no NaN, infinity or paths."""
    if isinstance(value, dict):
        return {key: _json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_safe(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.table import Table
    from rich.text import Text

    if len(rows := list(rows)) > LONG_TABLE:
        return _print_long_table([headings, *rows] if any(headings) else rows)
    table = Table(box=None, pad_edge=False, show_header=any(headings))
    # Escape control characters before the columns are measured, so that the columns line up.
    for heading in headings:
        table.add_column(Text(visible(heading)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(visible(cell)) for cell in row))
    out = console()
    if not out.is_terminal:
        out.width = 1000  # Output to a pipe is not wrapped.
    with out.capture() as captured:
        out.print(table, soft_wrap=False)
    out.file.write("".join(line.rstrip() + "\n" for line in captured.get().splitlines()))


def _print_long_table(rows: list[Sequence[str]]) -> None:
    """Print aligned columns quickly, without wrapping long cells."""
    columns = [[visible(cell).replace("\n", " ") for cell in column] for column in zip(*rows, strict=True)]
    for column in columns[:-1]:
        width = max(map(cell_len, column))
        column[:] = [cell + " " * (width - cell_len(cell)) for cell in column]
    to_stdout("\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True)))


def score_column(statuses: Sequence["RunStatus"]) -> tuple[str, list[str]]:
    """Return the name of the runs' main metric, and their scores. If metrics differ, each score names one."""
    metrics = [status.headline.metric for status in statuses]
    scores = [figure(status.metrics.get(status.headline.key)) for status in statuses]
    if len(set(metrics)) == 1:
        return metrics[0], scores
    return "score", [f"{score} {metric}" for score, metric in zip(scores, metrics, strict=True)]


def chart_size() -> tuple[int, int] | None:
    """Return a chart's width and height, or None if the output is not a terminal that can show Unicode."""
    out = console()
    return (min(out.width, 110), 16) if out.is_terminal and out.encoding.startswith("utf") else None
