"""Converts workbooks, Markdown tables and labelled files to plain tables, and strips books' licences."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from engine.data.files.reading import Document, as_document, clean, ending, trimmed, unpacked
from engine.errors import UserError
from engine.text import counted

WORKBOOK_ENDINGS = (".xlsx", ".xlsm", ".xls", ".ods")
FASTTEXT_LABEL = "__label__"
SPLIT_NAME = re.compile(r"(?<![a-z])(train|training|dev|val|valid|validation|test)(?![a-z])", re.IGNORECASE)
MARKDOWN_RULE = re.compile(r"\s*\|?( *:?-+:? *\|)+( *:?-+:?)?\s*")
GUTENBERG_MARKER = re.compile(
    r"^\*\*\* ?(START|END) OF (?:THE|THIS) (?:COPYRIGHTED )?PROJECT GUTENBERG.*\n?", re.MULTILINE
)
LONGEST_LICENCE = 40_000  # characters. A longer stretch is another text that was joined to the book.


def read_workbook(path: Path, data: bytes, sheet: str | None) -> Document:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
            merges = ending(path) != ".ods"  # The library cannot read the merged cells of .ods files.
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=merges) for name in book.sheet_names
            }
            filled = [name for name, cells in sheets.items() if cells.start is not None]
            # A trained run keeps its data.sheet when it scores a new file, whose sheet may have another
            # name. So if only one sheet has data, it is accepted under any name.
            if sheet not in sheets and len(filled) > 1:
                listed = ", ".join(map(repr, filled))
                raise UserError(f"{path} has the sheets {listed}. Choose one with data.sheet.")
            chosen = [sheet] if sheet in sheets else filled
            rows = _unmerged(sheets[chosen[0]]) if chosen else []
    except (CalamineError, OSError) as error:
        raise UserError(f"{path} cannot be read as a workbook: {error}.") from None
    return as_csv(path, ([_as_shown(cell) for cell in row] for row in rows))


def parsed_json(text: str, otherwise: object = None) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return otherwise


def json_cell(value: object) -> str:
    """Return a JSON value as text. A list of strings becomes a text of several lines."""
    if isinstance(value, list) and not is_nested(value):
        value = "\n".join(value)
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value)
    # JSON escapes can hide characters from the first cleaning, even lone surrogates, so clean it again.
    return trimmed(clean(value.encode(errors="replace").decode()).replace("\0", ""))


def is_nested(value: object) -> bool:
    """Whether a JSON value has more structure than a cell can hold."""
    if isinstance(value, list):
        return not all(isinstance(entry, str) for entry in value)
    return isinstance(value, dict)


def is_fasttext(document: Document) -> bool:
    lines = list(islice(filter(str.strip, document.lines()), 20))
    return bool(lines) and all(line.lstrip().startswith(FASTTEXT_LABEL) for line in lines)


def from_fasttext(document: Document) -> Document:
    """Convert lines such as "__label__good the text" to a table of texts and labels."""
    rows = []
    for number, line in enumerate(document.lines(), 1):
        label, text = [*line.split(maxsplit=1), "", ""][:2]
        if text.startswith(FASTTEXT_LABEL) or (label and not label.startswith(FASTTEXT_LABEL)):
            raise UserError(
                f"{document.path}, line {number:,} should start with exactly one {FASTTEXT_LABEL}: "
                "a classifier gives one label to a text."
            )
        rows.append({"text": text, "label": label.removeprefix(FASTTEXT_LABEL)} if label else None)
    return as_json_lines(document.path, rows)


def from_classes(root: Path, documents: Sequence[Document]) -> Document:
    """Make a table from classes that are folders with a text per file, or files with a text per line."""
    paths = [unpacked(document.path.relative_to(root)) for document in documents]
    if deep := next((path for path in paths if len(path.parts) > 2), None):
        raise UserError(
            f"{root} has folders inside folders, such as {deep.parent}. Set data.source to the one "
            "that holds a folder for each class. Give other splits as data.val_source and data.test_source."
        )
    by_ending = len({path.stem for path in paths}) == 1  # reviews.pos and reviews.neg
    rows: list[dict[str, str]] = []
    for path, document in zip(paths, documents, strict=True):
        in_folder = len(path.parts) > 1
        label = path.parts[0] if in_folder else path.suffix[1:] if by_ending else path.stem
        if SPLIT_NAME.search(label):
            raise named_like_a_split(root / path.parts[0], "class")
        texts = ["".join(document.chunks)] if in_folder else filter(str.strip, document.lines())
        rows += ({"text": text, "label": label} for text in texts)
    return as_json_lines(root, rows)


def named_like_a_split(path: Path, noun: str) -> UserError:
    return UserError(
        f"{path} is named like a split, and not like a {noun}. Set data.source to the training data alone, "
        "and data.val_source and data.test_source to the rest."
    )


def from_markdown_table(document: Document) -> Document:
    """Convert a Markdown table to CSV, and return any other file unchanged."""
    if not any(map(MARKDOWN_RULE.fullmatch, islice(document.lines(), 20))):
        return document

    def cells(line: str) -> list[str]:
        inner = re.sub(r"^\s*\||(?<!\\)\|\s*$", "", "" if MARKDOWN_RULE.fullmatch(line) else line)
        return [cell.replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", inner)]

    return as_csv(document.path, map(cells, document.lines()))


def _unmerged(sheet: Any) -> list[list[Any]]:
    """Return the sheet's rows, with the value of a merged cell copied into every row that it spans."""
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _as_shown(cell: object) -> str:
    """Return a cell as the user typed it. A workbook stores 3 as 3.0."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def as_csv(path: Path, rows: Iterable[list[str]]) -> Document:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return as_document(path, text.getvalue(), "comma")


def as_json_lines(path: Path, rows: Iterable[object]) -> Document:
    """Write the rows as JSON Lines. A row of None becomes a blank line, which keeps the line numbers."""
    text = "\n".join("" if row is None else json.dumps(row, default=_as_text) for row in rows)
    return as_document(path, text, "json" if text.strip() else None)


def _as_text(value: object) -> str:
    """Convert Parquet's dates, decimals and bytes to text. Binary data, such as a picture, is dropped."""
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return ""


def without_licence(document: Document, notes: list[str]) -> Document:
    """Drop the text outside Project Gutenberg's START and END lines. A file may hold several books."""
    if not any("PROJECT GUTENBERG" in chunk for chunk in document.chunks):
        return document
    parts = GUTENBERG_MARKER.split("".join(document.chunks))
    stretches, markers = parts[::2], parts[1::2]
    if not markers:
        return document
    kept, left_out = [], 0
    for before, stretch, after in zip([None, *markers], stretches, [*markers, None], strict=True):
        is_outside = before == "END" or (before is None and after == "START")
        if is_outside and len(stretch) <= LONGEST_LICENCE:
            left_out += len(stretch)
        else:
            kept.append(stretch.strip("\n") + "\n")
    notes.append(
        f"Left out {counted(left_out, 'character')} of {document.path.name} that are outside Project "
        "Gutenberg's START and END lines. data.verbatim = true keeps them."
    )
    return as_document(document.path, "\n".join(kept))
