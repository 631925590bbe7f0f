"""CSV files that a spreadsheet opens as they were meant."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from engine.text import visible_with_tabs

FORMULA_STARTS = ("=", "+", "-", "@")
Rows = Iterable[Sequence[object]]


def write_table(path: Path, headings: Sequence[object], rows: Rows, encoding: str = "utf-8") -> None:
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file)
        writer.writerow(headings)
        writer.writerows(rows)


def write_text_table(path: Path, headings: Sequence[object], rows: Rows) -> None:
    """For anyone's text. Without a byte-order mark, Excel takes the file for the local code page."""
    write_table(path, [*map(_as_text, headings)], ([*map(_as_text, row)] for row in rows), "utf-8-sig")


def _as_text(cell: object) -> object:
    """Control characters are spelled out, and an apostrophe keeps a spreadsheet from running a formula."""
    if not isinstance(cell, str):
        return cell
    text = visible_with_tabs(cell)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text
