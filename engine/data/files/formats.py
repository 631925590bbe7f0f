"""Workbooks, Markdown tables, fastText files and folders of classes, each as a plain table."""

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
MARKER = re.compile(
    r"^\*\*\* ?(START|END) OF (?:THE|THIS) (?:COPYRIGHTED )?PROJECT GUTENBERG.*\n?", re.MULTILINE
)
LONGEST_LICENCE = 40_000  # characters; a longer stretch is another text that was joined to the book


def read_workbook(path: Path, data: bytes, sheet: str | None) -> Document:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
            merges = ending(path) != ".ods"  # the library cannot read those of that format
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=merges) for name in book.sheet_names
            }
            filled = [name for name, cells in sheets.items() if cells.start is not None]
            # A run's further files are read with its data.sheet, and a lone sheet may have any name.
            if sheet not in sheets and len(filled) > 1:
                listed = ", ".join(map(repr, filled))
                raise UserError(f"{path} has the sheets {listed}. Choose one with data.sheet.")
            chosen = [sheet] if sheet in sheets else filled
            rows = _unmerged(sheets[chosen[0]]) if chosen else []
    except (CalamineError, OSError) as error:
        raise UserError(f"{path} cannot be read as a workbook: {error}.") from None
    return as_csv(path, ([_as_shown(cell) for cell in row] for row in rows))


def json_cell(value: object) -> str:
    """A JSON value as text. A list of strings is a text of several lines."""
    if isinstance(value, list) and not is_nested(value):
        value = "\n".join(value)
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value)
    # Escapes can spell what cleaning the file did not see, even half of an emoji.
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
    """__label__good the text"""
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
    """Each class is a folder with a file for each text, or a file with a text on each line."""
    paths = [unpacked(document.path.relative_to(root)) for document in documents]
    if deep := next((path for path in paths if len(path.parts) > 2), None):
        raise UserError(
            f"{root} has folders inside folders, such as {deep.parent}. Set data.source to the one "
            "that holds a folder for each class. data.val_source and data.test_source take others."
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
    """Any other file stays as it is."""
    if not any(map(MARKDOWN_RULE.fullmatch, islice(document.lines(), 20))):
        return document

    def cells(line: str) -> list[str]:
        inner = re.sub(r"^\s*\||(?<!\\)\|\s*$", "", "" if MARKDOWN_RULE.fullmatch(line) else line)
        return [cell.replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", inner)]

    return as_csv(document.path, map(cells, document.lines()))


def _unmerged(sheet: Any) -> list[list[Any]]:
    """A merged cell is stored in its first place only."""
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _as_shown(cell: object) -> str:
    """A workbook stores the 3 that someone typed as 3.0."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def as_csv(path: Path, rows: Iterable[list[str]]) -> Document:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return as_document(path, text.getvalue(), "comma")


def as_json_lines(path: Path, rows: Iterable[object]) -> Document:
    """None keeps a line's place."""
    text = "\n".join("" if row is None else json.dumps(row, default=_as_text) for row in rows)
    return as_document(path, text, "json" if text.strip() else None)


def _as_text(value: object) -> str:
    """A Parquet file can hold dates, decimals and bytes. Bytes that are not text, such as a picture, go."""
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return ""


def without_licence(document: Document, notes: list[str]) -> Document:
    """Several books may be joined in one file. A file without the markers stays as it is."""
    if not any("PROJECT GUTENBERG" in chunk for chunk in document.chunks):
        return document
    pieces = MARKER.split("".join(document.chunks))
    stretches, markers = pieces[::2], pieces[1::2]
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
        f"Left out {counted(left_out, 'character')} of {document.path.name} that stand outside Project "
        "Gutenberg's START and END lines. data.verbatim = true keeps them."
    )
    return as_document(document.path, "\n".join(kept))
