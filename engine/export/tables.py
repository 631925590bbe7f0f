"""CSV files that a spreadsheet opens as they were meant."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

FORMULA_STARTS = ("=", "+", "-", "@")
Rows = Iterable[Sequence[object]]


def write_table(path: Path, headings: list[str], rows: Rows, encoding: str = "utf-8") -> None:
    with path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(headings)
        writer.writerows(rows)


def write_text_table(path: Path, headings: list[str], rows: Rows) -> None:
    """For anyone's text. Without a byte-order mark, Excel takes the file for the local code page."""
    write_table(path, headings, ([*map(_as_text, row)] for row in rows), "utf-8-sig")


def _as_text(cell: object) -> object:
    """A spreadsheet runs a cell that looks like a formula, unless an apostrophe leads it."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS) else cell
