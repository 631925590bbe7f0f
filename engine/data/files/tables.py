"""Reads the chosen columns of a CSV, TSV or JSON Lines file."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice

from engine.config import DataSettings
from engine.config.data import Column
from engine.data.files import format_3
from engine.data.files.delimiters import (
    NUMBER,
    SAMPLE_LINES,
    TABLE_SUFFIXES,
    NumberedRow,
    find_delimiter,
    looks_like_header,
    read_records,
)
from engine.data.files.formats import is_nested, json_cell
from engine.data.files.lists import is_only_like_a_table
from engine.data.files.reading import Document, clean, plain_spaces
from engine.errors import UserError
from engine.text import counted, near_miss, shortened

Wanted = Sequence[tuple[str, Column]]  # each column, with the setting that asks for it
# This matches a separator with no space after it. Prose has a space after a comma, and spreadsheets do not.
TIGHT_SEPARATOR = re.compile(r"\t|[;|]\S|\D,[^\s\"”]|,[^\s\d\"”]|\",\"|[^\s\"],\"\w")
TOTALS = {
    *("total", "totals", "grand total", "sum", "average", "mean", "summe", "gesamt", "mittelwert", "somme"),
    *("moyenne", "totale", "totaal", "suma", "media", "итого", "合计", "总计", "合計"),
}


class Table:
    def __init__(self, document: Document, settings: DataSettings) -> None:
        self.document = document
        self.settings = settings
        chosen = None if settings.delimiter == "auto" else settings.delimiter
        self.delimiter = document.delimiter or chosen or find_delimiter(document)
        # A single column from a spreadsheet has no delimiter to find, but may have quotes.
        if settings.delimiter == "auto" and self.delimiter == "none" and is_quoted_column(document):
            self.delimiter = "comma"
        self._sample = [] if self.delimiter == "json" else list(islice(self._rows(), SAMPLE_LINES))

    @property
    def is_list(self) -> bool:
        """Whether there is only one column, so that none has to be chosen."""
        return self.delimiter != "json" and not any(any(cells[1:]) for _, cells in self._sample)

    def first_rows(self) -> list[list[str]]:
        """Return the first rows below any title. For JSON Lines, the first row holds the fields' names.

        A field that holds objects cannot be chosen, and gets empty cells.
        """
        if self.delimiter != "json":
            return [cells for _, cells in self._sample[self._top() :]] if self._sample else []
        rows = [row for _, row in islice(self.objects(), SAMPLE_LINES)]
        nested = {name for row in rows for name, value in row.items() if is_nested(value)}
        cells = (["" if name in nested else json_cell(row.get(name)) for name in rows[0]] for row in rows)
        return [list(rows[0]), *cells]

    def describe(self) -> str:
        if self.delimiter == "json":
            return f"has the fields {_listed(next(self.objects())[1])}"
        if not self._sample:
            return "is empty"
        if self.is_list:
            return f"has one column, starting with {_listed(self._sample[0][1][:1])}"
        first_row = _listed(self._sample[self._top()][1])
        return f"is a {self.delimiter}-separated table whose first row is {first_row}"

    def has_columns(self, names: Iterable[Column], rows: int = 10) -> bool:
        """Whether one of the first rows has all these names."""
        wanted = {_folded(str(name)) for name in names}
        return any(wanted <= set(map(_folded, cells)) for _, cells in self._sample[:rows])

    def starts_with(self, names: Iterable[Column]) -> bool:
        """Whether the first cell is one of these column names."""
        return bool(self._sample) and _folded(self._sample[0][1][0]) in {_folded(str(name)) for name in names}

    def select(self, wanted: Wanted, notes: list[str]) -> Iterator[NumberedRow]:
        """Yield the wanted cells of each row in which none of them is empty."""
        rows = self._fields(wanted) if self.delimiter == "json" else self._cells(wanted, notes)
        if format_3.applies(self.settings):  # Runs of release 0.2.0 lose the indentation of cells.
            rows = ((line, list(map(str.strip, cells))) for line, cells in rows)
        incomplete = []
        for line, cells in rows:
            if all(cells):
                yield line, cells
            else:
                incomplete.append(line)
        notes += self._skipped(incomplete, "with an empty cell")

    def _rows(self) -> Iterator[NumberedRow]:
        return read_records(self.document, self.delimiter)

    def _cells(self, wanted: Wanted, notes: list[str]) -> Iterator[NumberedRow]:
        if not self._sample:
            return
        named = any(isinstance(column, str) for _, column in wanted)
        top = self._header_row(wanted) if named else self._top()
        if top:
            notes.append(f"Skipped {counted(top, 'line')} above the table in {self.document.path.name}.")
        _, top_cells = self._sample[top]
        positions = [self._position(key, column, top_cells) for key, column in wanted]
        has_header = named or self._has_header(top)
        width = len(top_cells) if has_header else max(_usual_width(self._sample[top:]), max(positions) + 1)
        # A row of one cell is a remark, unless most rows have just one.
        wide = 2 * sum(len(cells) > 1 for _, cells in self._sample) > len(self._sample)
        remarks = []
        for line, cells in islice(self._rows(), top + 1 if has_header else top, None):
            is_total = cells[0].lower() in TOTALS and self._is_total(line, cells[:width])
            if is_total or (len(cells) == 1 and wide):
                remarks.append(line)
                continue
            if len(cells) != width:
                if any(cells[width:]):
                    raise UserError(
                        f"{self.document.path}, line {line:,} has {len(cells)} columns, "
                        f"where the table has {width}. "
                        f"Put quotes around a cell that holds a {self.delimiter}, or set data.delimiter."
                    )
                cells += [""] * (width - len(cells))
            # Tables joined with cat repeat their header.
            if not (has_header and cells == top_cells):
                yield line, [cells[position] for position in positions]
        notes += self._skipped(remarks, "with a remark or a total")

    def _is_total(self, line: int, cells: list[str]) -> bool:
        """Whether a row headed by a word like "Total" holds totals: it has gaps, or is last and numeric."""
        if "" in cells and cells[0].lower() in ("total", "sum"):
            return True
        if self.settings.verbatim or len(cells) == 1:
            return False
        return line == self._last_line and all(map(NUMBER.fullmatch, filter(None, cells[1:])))

    @cached_property
    def _last_line(self) -> int:
        return max(line for line, _ in self._rows())

    def _skipped(self, lines: list[int], why: str) -> list[str]:
        what = f"{counted(len(lines), 'row')} of {self.document.path.name}"
        return [f"Skipped {what} {why}, the first on line {lines[0]:,}."] if lines else []

    def _top(self) -> int:
        """Return the index of the table's first row. A title above it is narrower, or fills only one cell."""
        width = _usual_width(self._sample)
        filled = min(2, Counter(sum(map(bool, cells)) for _, cells in self._sample).most_common(1)[0][0])
        full = (len(cells) >= width and sum(map(bool, cells)) >= filled for _, cells in self._sample)
        return next((at for at, is_full in enumerate(full) if is_full), 0)

    def _header_row(self, wanted: Wanted) -> int:
        """Return the index of the first row that has all the wanted names, or else of the top row."""
        names = {_folded(column) for _, column in wanted if isinstance(column, str)}
        top = self._top()
        # Rows above the table are tried last, since a title may be the same as a column's name.
        for at in chain(range(top, len(self._sample)), range(top)):
            if names <= set(map(_folded, self._sample[at][1])):
                return at
        return top

    def _position(self, key: str, column: Column, header: list[str]) -> int:
        if isinstance(column, int):
            if not 1 <= column <= len(header):
                raise UserError(
                    f"{key}: there is no column {column}. {self.document.path} {self.describe()}."
                )
            return column - 1
        exact = [at for at, name in enumerate(header) if name == column]
        matches = exact or [at for at, name in enumerate(header) if _folded(name) == _folded(column)]
        if not matches:
            raise UserError(
                f"{key}: there is no column {column!r}.{near_miss(column, header)} {self.document.path} "
                f"{self.describe()}. Without a header, number the columns from 1. See also data.delimiter."
            )
        if len(matches) > 1:
            raise UserError(
                f"{key}: {self.document.path} has {len(matches)} columns named {column!r}. "
                f"Give its number, such as {matches[0] + 1}, and set data.header = true."
            )
        return matches[0]

    def _has_header(self, top: int) -> bool:
        """Whether a table with columns chosen by number has a header. If it seems to, the user must say."""
        if self.settings.header is not None:
            return self.settings.header
        (line, first), *rest = self._sample[top:]
        # For a single column, `read_items` in corpus.py decides whether there is a header.
        if len(first) > 1 and looks_like_header(first, [cells for _, cells in rest]):
            raise UserError(
                f"{self.document.path}, line {line:,} looks like a header: {_listed(first)}. "
                "Give the columns by name, or set data.header to true or false."
            )
        return False

    def records(self) -> Iterator[tuple[int, object]]:
        """Yield each line number with its JSON value, or with its row as a dict keyed by the header."""
        if self.delimiter == "json":
            for line, text in enumerate(self.document.lines(), 1):
                if text.strip():
                    try:
                        yield line, json.loads(text)
                    except (ValueError, RecursionError):
                        raise self._no_object(line) from None
        elif not self.is_list:
            header = self._sample[self._top()][1]
            rows = islice(self._rows(), self._top() + 1, None)
            yield from ((line, dict(zip(header, cells, strict=False))) for line, cells in rows)

    def objects(self) -> Iterator[tuple[int, dict[str, object]]]:
        for line, record in self.records():
            if not isinstance(record, dict):
                raise self._no_object(line)
            yield line, record

    def _no_object(self, line: int) -> UserError:
        return UserError(
            f"{self.document.path}, line {line:,} is not a JSON object. "
            'JSON Lines has one whole object on each line, such as {"text": "hello"}.'
        )

    def _fields(self, wanted: Wanted) -> Iterator[NumberedRow]:
        known = {_folded(name): name for _, row in islice(self.objects(), SAMPLE_LINES) for name in row}
        for key, column in wanted:
            if _folded(str(column)) not in known:
                hint = near_miss(str(column), known.values())
                raise UserError(
                    f"{key}: there is no field {column!r}.{hint} {self.document.path} {self.describe()}."
                )
        names = [(str(column), known[_folded(str(column))]) for _, column in wanted]
        for line, row in self.objects():
            values = [row.get(as_asked, row.get(as_found)) for as_asked, as_found in names]
            for (key, column), value in zip(wanted, values, strict=True):
                # A list of strings can be the lines of one text, but as a label it would be several labels.
                if is_nested(value) or (key == "data.label_column" and isinstance(value, list) and value[1:]):
                    raise UserError(
                        f"{self.document.path}, line {line:,}: {key} names {column!r}, which holds a list or "
                        "an object. A text must be a string or a list of strings, and a label a single value."
                    )
            yield line, [json_cell(value) for value in values]


def is_table(document: Document, settings: DataSettings, names: Iterable[Column] = ()) -> bool:
    """Whether the file's ending, the settings or the content show a table. It may have a single column."""
    is_declared = document.ending in TABLE_SUFFIXES or settings.delimiter != "auto"
    return is_declared or shows_columns(document, settings, names)


def shows_columns(document: Document, settings: DataSettings, names: Iterable[Column] = ()) -> bool:
    """Whether the content alone shows a table. Commas are not enough, since sentences have them too.

    The content must be JSON, have a header with `names`, or have regular columns with no space after their
    separators.
    """
    if document.delimiter:
        return True
    try:
        table = Table(document, settings)
    except UserError:  # a quote that is never closed, as prose may have
        return False
    names = [name for name in names if isinstance(name, str)]
    # A lone column name may also start a sentence further down, so it counts only in the first row.
    if table.delimiter == "json" or (names and table.has_columns(names, rows=10 if names[1:] else 1)):
        return True
    if table.is_list or table.delimiter == "space" or is_only_like_a_table(document):
        return False
    lines = [line.strip() for line in islice(filter(str.strip, document.lines()), SAMPLE_LINES)]
    tight = sum(bool(TIGHT_SEPARATOR.search(line)) for line in lines)
    if document.ending in TABLE_SUFFIXES:
        return tight > 0.5 * len(lines)
    return len(lines) > 1 and tight > 0.8 * len(lines)


def columns_of(key: str, columns: Iterable[Column] | None) -> list[tuple[str, Column]]:
    return [(key, column) for column in columns or ()]


def cell_text(cell: str, settings: DataSettings) -> str:
    """Return a cell with plain spaces and one kind of line break. Its lines keep their indentation."""
    if cell.isprintable():
        return cell
    lines = plain_spaces(cell).splitlines()
    if settings.line_breaks == "space":
        return " ".join(filter(None, map(str.strip, lines)))
    text = "\n".join(lines)
    return format_3.without_indentation(text) if format_3.applies(settings) else text


def is_quoted_column(document: Document) -> bool:
    """Whether the file is a one-column CSV with quotes. A comma outside quotes shows that it is not."""
    lines = list(islice(document.lines(), SAMPLE_LINES))
    quoted = [line.lstrip().startswith('"') and line.rstrip().endswith('"') for line in lines]
    bare = (line for line, is_quoted in zip(lines, quoted, strict=True) if not is_quoted)
    return document.ending == ".csv" and any(quoted) and not any("," in line for line in bare)


def _usual_width(records: list[NumberedRow]) -> int:
    counts = Counter(len(cells) for _, cells in records)
    return max(counts, key=lambda width: (width > 1, counts[width]))


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", clean(name).casefold()).strip()


def _listed(cells: Iterable[str]) -> str:
    shown = [repr(shortened(cell, 30)) for cell in cells]
    return ", ".join([*shown[:12], "…"] if len(shown) > 12 else shown)
