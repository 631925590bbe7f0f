"""Finds what separates a file's columns, reads its rows, and tells whether the first row is a header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from engine.data.files.formats import WORKBOOK_ENDINGS, parsed_json
from engine.data.files.reading import Document, trimmed
from engine.errors import UserError

# These are in order of preference: prose has commas of its own, but rarely tabs.
DELIMITERS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", *JSON_SUFFIXES, *WORKBOOK_ENDINGS)
SAMPLE_LINES = 300
NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?")

NumberedRow = tuple[int, list[str]]  # the line on which a row starts, and its cells
HEADINGS = {  # A first row with one of these words is probably a header.
    *("name", "names", "first name", "last name", "surname", "surnames", "word", "words", "text", "title"),
    *("item", "items", "id", "label", "class", "category", "sentence", "review", "town", "city", "country"),
    *("vorname", "nachname", "nom", "prénom", "nombre", "nome", "naam"),
}


def find_delimiter(document: Document) -> str:
    """Return a key of DELIMITERS, "json" for JSON Lines, or "none" for a file with a single column."""
    lines = [line[:10_000] for line in islice(filter(str.strip, document.lines()), SAMPLE_LINES)]
    if not lines:
        return "none"
    if _is_json(document):
        return "json"
    if declared := re.fullmatch(r"sep=(.)\W*", lines[0]):  # Excel declares the delimiter like this.
        return next((name for name, sign in DELIMITERS.items() if sign == declared[1]), "none")
    suffix = document.ending
    if suffix == ".tsv" and "\t" in lines[0].strip():
        return "tab"
    # The file's ending is weak evidence: plain lists are saved as .csv too.
    enough = 0.5 if suffix in TABLE_SUFFIXES else 0.8
    fits = {name: _regularity(lines, name) for name in DELIMITERS if name != "space"}
    best = max(fits, key=lambda name: fits[name])
    if fits[best][0] >= enough:
        return best
    # Rows of uneven width differ from prose too, which has spaces after commas and few numbers at line ends.
    signs = {
        "tab": r"\S *\t\s*\S",
        "semicolon": r";\S",
        "comma": r"\D,\S|,[^\s\d]",
        "space": r" [\d.]*\d\s*$",
    }
    for name, sign in signs.items():
        if sum(bool(re.search(sign, line)) for line in lines) >= 0.9 * len(lines):
            return name
    return "none"


def with_multiline_cells(document: Document) -> Document:
    """Set the delimiter of a CSV or TSV file that has cells of several lines. Other files are unchanged.

    The lines of such a file do not look like rows, but only one delimiter gives quotes that close and rows of
    equal width.
    """
    if document.ending not in (".csv", ".tsv"):
        return document
    widths = {}
    for name in ("tab", "semicolon", "pipe", "comma"):
        try:
            rows = list(islice(filter(None, _reader(document.lines(), name, strict=True)), SAMPLE_LINES))
        except csv.Error:
            continue
        cells = [cell for row in rows for cell in row if "\n" in cell]
        # A tab in the middle of a cell's line means that two stray quotes have enclosed whole rows.
        has_rows_inside = name == "tab" and any(re.search(r"\S *\t", cell) for cell in cells)
        if cells and len(set(map(len, rows))) == 1 and not has_rows_inside:
            widths[name] = len(rows[0])
    return replace(document, delimiter=max(widths, key=lambda name: widths[name])) if widths else document


def read_records(document: Document, delimiter: str) -> Iterator[NumberedRow]:
    """Yield every row that is not blank, without the spaces around its cells."""
    records: Iterable[NumberedRow]
    if delimiter == "none":
        records = enumerate(([line] for line in document.lines()), 1)
    elif delimiter == "space":
        records = enumerate(map(str.split, document.lines()), 1)
    elif delimiter == "tab" and not (document.delimiter or _quotes_enclose_cells(document)):
        records = enumerate((line.split("\t") for line in document.lines()), 1)
    else:
        records = _quoted_records(document, delimiter)
    for line, cells in records:
        cells = list(map(trimmed, cells))
        if any(cells):
            yield line, cells


def _reader(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Iterator[list[str]]:
    csv.field_size_limit(2**31 - 1)
    ended = (line + "\n" for line in lines)
    return csv.reader(ended, delimiter=DELIMITERS[delimiter], skipinitialspace=True, strict=strict)


def _quoted_records(document: Document, delimiter: str) -> Iterator[NumberedRow]:
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for line in document.lines():
            taken.append(line)
            yield line

    start = 1
    for cells in _reader(lines(), delimiter):
        # A stray quote swallows the rows below it, so a row of several lines must be quoted perfectly.
        if len(taken) > 1:
            try:
                next(_reader(map(str.rstrip, taken), delimiter, strict=True))
            except csv.Error:
                raise UserError(
                    f"{document.path}, line {start:,}: a quote opens and is not closed. "
                    'Close it, or write a cell that holds quotes as "like ""this"" one".'
                ) from None
        yield start, cells
        start += len(taken)
        taken.clear()


def _quotes_enclose_cells(document: Document) -> bool:
    """Whether a tab-separated file quotes its cells, as spreadsheets do. In most others a quote is text."""
    if not any('"' in chunk for chunk in document.chunks):
        return False
    rows = _reader((line.rstrip(" ") for line in document.lines()), "tab", strict=True)
    try:
        return not any("\n" in cell and "\t" in cell for cells in rows for cell in cells)
    except csv.Error:
        return False


def _regularity(lines: list[str], delimiter: str) -> tuple[float, int]:
    """Return the share and number of rows with the commonest width above 1, ignoring title lines on top."""
    if delimiter == "tab":
        # A tab at either end of a line is a stray space, and a quote may be a stray one too.
        widths = [line.count("\t") + 1 if "\t" in line.strip() else 1 for line in lines]
    else:
        widths = [len(cells) for cells in _reader(lines, delimiter)]
    for width, count in Counter(width for width in widths if width > 1).most_common(1):
        titles = min(widths.index(width), count - 1, 5)
        return round(count / (len(widths) - titles), 1), count
    return 0, 0


def _is_json(document: Document) -> bool:
    first = next(filter(str.strip, document.lines())).strip()
    suffix = document.ending
    if suffix in (".jsonl", ".ndjson") or (suffix == ".json" and first.startswith(("{", "["))):
        return True
    return first.startswith(("{", "[{")) and bool(parsed_json(first))


def headings_for(path: Path) -> set[str]:
    """Return the words that would be a list's header. They include the file's name, as Town in towns.csv."""
    stem = path.name.partition(".")[0].casefold()
    from_file_name = {stem, stem[:-1]} if stem.endswith("s") else set()
    return HEADINGS | {f"{noun} name" for noun in HEADINGS} | from_file_name


def looks_like_header(first: list[str], rest: list[list[str]]) -> bool:
    """Whether some cell of the first row is unlike the rest of its column."""
    for at, cell in enumerate(first):
        below = [cells[at] for cells in rest if at < len(cells) and cells[at]]
        if not cell or NUMBER.fullmatch(cell) or cell in below:
            continue
        over_numbers = len(below) >= 3 and all(map(NUMBER.fullmatch, below))
        over_classes = 0 < 5 * len(set(below)) <= len(below)
        other_case = len(below) >= 20 and all(_case(other) == -_case(cell) != 0 for other in below)
        if over_numbers or over_classes or other_case or cell.casefold().replace("_", " ") in HEADINGS:
            return True
    return False


def _case(cell: str) -> int:
    """Return 1 if the cell starts in upper case, -1 if it starts in lower case, and otherwise 0."""
    return cell[0].isupper() - cell[0].islower()
