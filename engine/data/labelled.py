"""Rows of a table with something to predict, read and split."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from engine.config import DataSettings
from engine.data.reading import Document
from engine.data.sources import open_source, with_known_columns
from engine.data.splits import count_duplicates, digest, separate_sources, split_items
from engine.data.tables import Table, columns_of, one_line
from engine.errors import UserError

DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+")


@dataclass(frozen=True, slots=True)
class Row:
    """No part holds a line end."""

    texts: tuple[str, ...]
    choices: tuple[str, ...]
    label: str  # as the file spells it: a class, a score, or the right choice


@dataclass(frozen=True)
class LabelledCorpus:
    splits: dict[str, list[Row]]  # train, val and test
    items: int  # rows as read, repeats included
    duplicates: int  # rows that repeat an earlier row's texts, whatever their label
    notes: tuple[str, ...]  # what was cut or skipped
    digest: str


def load_labelled(settings: DataSettings) -> LabelledCorpus:
    notes: list[str] = []
    main = read_rows(settings.source, settings, labelled=True, notes=notes)
    separate = {
        split: read_rows(source, settings, labelled=True, notes=notes)
        for split, source in separate_sources(settings).items()
    }
    parts = [main, *separate.values()]
    notes += _like_labels({row.label for part in parts for row in part})
    items, duplicates = sum(map(len, parts)), count_duplicates(parts, _inputs)
    splits = split_items(main, separate, settings, _inputs, notes)
    lines = {split: [f"{_inputs(row)}\0{row.label}" for row in rows] for split, rows in splits.items()}
    return LabelledCorpus(splits, items, duplicates, tuple(notes), digest(lines))


def read_rows(
    source: str, settings: DataSettings, *, labelled: bool, notes: list[str] | None = None
) -> list[Row]:
    """Rows in file order. What was skipped is added to `notes`."""
    notes = [] if notes is None else notes
    settings = with_known_columns(source, settings)
    rows = [
        row
        for document in open_source(source, settings, notes)
        for row in _rows(document, settings, labelled, notes)
    ]
    if not rows:
        raise UserError(" ".join([f"{source} is empty: it has 0 rows.", *notes]))
    return rows


def _rows(document: Document, settings: DataSettings, labelled: bool, notes: list[str]) -> Iterator[Row]:
    table = Table(document, settings)
    texts = columns_of("data.text_columns", settings.text_columns)
    choices = columns_of("data.choice_columns", settings.choice_columns)
    label_column = settings.label_column if labelled else None
    labels = [] if label_column is None else [("data.label_column", label_column)]
    headed = table.starts_with(column for _, column in texts if isinstance(column, str))
    if not labelled and len(texts + choices) <= 1 and table.is_list and not headed:
        # Texts to predict may come as a plain list, whatever table the model learned from.
        table = Table(document, settings.model_copy(update={"header": False}))
        texts = columns_of("data.text_columns", [1])
    if not texts or (labelled and not labels):
        missing = ["data.text_columns"] * (not texts) + ["data.label_column"] * (labelled and not labels)
        raise UserError(
            f"{document.path} {table.describe()}. "
            f"Set {' and '.join(missing)}: header names, or numbers from 1."
        )
    for cells in table.select([*texts, *choices, *labels], notes):
        cells = list(map(one_line, cells))
        label = cells.pop() if labelled else ""
        # Spreadsheets separate with semicolons where the comma is the decimal sign.
        if table.delimiter == "semicolon" and DECIMAL_COMMA.fullmatch(label):
            label = label.replace(",", ".")
        yield Row(tuple(cells[: len(texts)]), tuple(cells[len(texts) :]), label)


def _inputs(row: Row) -> str:
    """For a single text, the text itself: a name then has the same split as a row and as a line."""
    return "\0".join(row.texts + row.choices)


def _like_labels(labels: set[str]) -> list[str]:
    spellings = defaultdict(list)
    for label in sorted(labels):
        spellings[label.casefold()].append(label)
    return [
        f"The labels {' and '.join(map(repr, alike))} differ only in letter case, and count as different."
        for alike in spellings.values()
        if len(alike) > 1
    ][:3]
