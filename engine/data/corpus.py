"""A list of items or a running text, read, cleaned and split."""

from dataclasses import dataclass

from engine.config import DataSettings
from engine.data.layout import TABLE_SUFFIXES
from engine.data.reading import Document, counted, plain_spaces
from engine.data.sources import open_source, with_known_columns
from engine.data.splits import count_duplicates, digest, separate_sources, split_items, split_text
from engine.data.tables import Table, columns_of, one_line
from engine.errors import UserError

HEADINGS = ("name", "names", "first name", "surname", "word", "words", "text", "title", "item")


@dataclass(frozen=True)
class Corpus:
    kind: str
    splits: dict[str, list[str]]  # train, val and test; of running text, one string or none
    items: int  # as read, repeats included; of running text, characters
    duplicates: int
    notes: tuple[str, ...]  # what was cut or skipped
    digest: str


def load_corpus(settings: DataSettings) -> Corpus:
    if settings.kind == "labelled":
        raise UserError('This needs data.kind = "lines" or "text", not a labelled table.')
    notes: list[str] = []
    main = _read(settings.source, settings, notes)
    separate = {split: _read(source, settings, notes) for split, source in separate_sources(settings).items()}
    parts = [main, *separate.values()]
    if settings.kind == "text":
        items, duplicates = sum(len(piece) for part in parts for piece in part), 0
        splits = split_text(main, separate, settings, notes)
    else:
        items, duplicates = sum(map(len, parts)), count_duplicates(parts, str)
        splits = split_items(main, separate, settings, str, notes)
    return Corpus(settings.kind, splits, items, duplicates, tuple(notes), digest(splits))


def _read(source: str, settings: DataSettings, notes: list[str]) -> list[str]:
    """A source's items, or the pieces of its text."""
    settings = with_known_columns(source, settings)
    found: list[str] = []
    for document in open_source(source, settings, notes):
        if settings.kind == "lines":
            found += _items(document, settings, notes)
        else:
            if found and not found[-1].endswith("\n"):
                found.append("\n")
            found += _text(document, settings, notes)
    if not any(map(str.strip, found)):
        unit = "items" if settings.kind == "lines" else "lines of text"
        raise UserError(" ".join([f"{source} is empty: it has 0 {unit}.", *notes]))
    return found


def _items(document: Document, settings: DataSettings, notes: list[str]) -> list[str]:
    table = Table(document, settings)
    name = document.path.name
    if (
        table.is_list
        and not settings.text_columns
        and settings.header is None
        and table.starts_with(HEADINGS)
    ):
        notes.append(
            f"The first line of {name} counts as an item. If it is a header, set data.header = true."
        )
    if table.delimiter == "space" and settings.delimiter == "auto" and not settings.text_columns:
        # Too many real items end in a number to refuse them.
        notes.append(f"The lines of {name} end in numbers. If those are columns, set data.text_columns.")
    elif settings.text_columns or settings.header or table.delimiter != "none":
        return [one_line(text) for text in _column_texts(table, settings, notes)]
    lines = [line for piece in document.pieces for line in map(str.strip, plain_spaces(piece).splitlines())]
    items = list(filter(None, lines))
    if blank := len(lines) - len(items):
        notes.append(f"Skipped {counted(blank, 'blank line')} in {name}.")
    return items


def _text(document: Document, settings: DataSettings, notes: list[str]) -> list[str]:
    # Anything may be running text, verse and source code too, so only a file named as a table is doubted.
    if settings.text_columns or document.path.suffix.lower() in TABLE_SUFFIXES:
        table = Table(document, settings)
        if settings.text_columns or table.delimiter != "none":
            return [f"{text}\n" for text in _column_texts(table, settings, notes)]
    return document.pieces


def _column_texts(table: Table, settings: DataSettings, notes: list[str]) -> list[str]:
    if not settings.text_columns and not table.is_list:
        raise UserError(
            f"{table.document.path} {table.describe()}. Choose what to learn with data.text_columns: "
            'header names, or numbers from 1. To take whole lines instead, set data.delimiter = "none".'
        )
    wanted = columns_of("data.text_columns", settings.text_columns or [1])
    return [" ".join(cells) for cells in table.select(wanted, notes)]
