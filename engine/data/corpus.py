"""Reads, cleans and splits a running text, or a list of items (entries such as names)."""

from dataclasses import dataclass

from engine.config import DataSettings
from engine.data.files.delimiters import TABLE_SUFFIXES, headings_for
from engine.data.files.formats import from_fasttext, is_fasttext
from engine.data.files.lists import find_form, is_only_like_a_table, read_list, read_paragraphs
from engine.data.files.reading import Document
from engine.data.files.tables import Table, cell_text, columns_of
from engine.data.overlap import overlap_notes, overlaps
from engine.data.sources import Manifest, Sources, with_known_columns
from engine.data.splits import count_duplicates, digest, held_out, split_items, split_text
from engine.errors import UserError


@dataclass(frozen=True)
class Corpus:
    kind: str  # the value of data.kind
    splits: dict[str, list[str]]  # train, val and test. A split of running text has at most one string.
    items: int  # the number read, including repeats. For running text it counts characters.
    duplicates: int
    overlap: dict[str, float]  # for each held-out split, the share that is also in train
    notes: tuple[str, ...]  # what was cut or skipped
    digest: str  # a hash of the splits
    manifest: Manifest  # which files were read, so that a run can read the same ones again

    def texts(self) -> dict[str, list[str]]:
        """Return the texts that a model reads in each split."""
        return self.splits

    def written(self) -> list[str]:
        """Return the texts that a model learns to write, from all splits."""
        return [item for part in self.splits.values() for item in part]

    def val_digest(self) -> str:
        """Hash the validation text. Two runs with the same hash have comparable bits per character."""
        return digest({self.kind: self.splits["val"]})


def load_corpus(settings: DataSettings, manifest: Manifest | None = None) -> Corpus:
    """Read and split the data. Given a run's `manifest`, read the same files that the run started with."""
    if settings.kind not in ("lines", "text"):
        raise UserError(f'This needs data.kind = "lines" or "text", not "{settings.kind}".')
    sources = Sources(settings, manifest)
    separate = {split: read_source(sources, split) for split in sources.by_split}
    parts, notes = list(separate.values()), sources.notes
    running = settings.kind == "text"
    main = separate.pop("train")
    if running:
        items, duplicates = sum(len(chunk) for part in parts for chunk in part), 0
        splits = split_text(main, separate, settings, notes)
    else:
        items, duplicates = sum(map(len, parts)), count_duplicates(parts, str)
        splits = split_items(main, separate, settings, str, notes)
    disjoint = not running and settings.split == "grouped"
    overlap = {} if disjoint else overlaps(splits["train"], held_out(splits), running)
    notes += overlap_notes(overlap, "train")
    return Corpus(
        settings.kind, splits, items, duplicates, overlap, tuple(notes), digest(splits), sources.manifest
    )


def read_source(sources: Sources, split: str = "train") -> list[str]:
    """Return a source's items, or the chunks of its running text."""
    source, notes = sources.by_split[split], sources.notes
    settings = with_known_columns(source, sources.settings)
    found: list[str] = []
    for document in sources.documents(split):
        if settings.kind == "lines":
            found += read_items(document, settings, notes)
        else:
            if found and not found[-1].endswith("\n"):
                found.append("\n")
            found += _text(document, settings, notes)
    if not any(map(str.strip, found)):
        unit = "items" if settings.kind == "lines" else "lines of text"
        raise UserError(" ".join([f"{source} is empty: it has 0 {unit}.", *notes]))
    return found


def read_items(document: Document, settings: DataSettings, notes: list[str]) -> list[str]:
    form: str = settings.items  # how the list is laid out, such as "bullets" or "commas"
    undecided = form == "auto" and settings.delimiter == "auto" and not settings.text_columns
    if undecided and is_fasttext(document):
        document, settings = from_fasttext(document), settings.model_copy(update={"text_columns": ["text"]})
    elif undecided:
        form = find_form(document) or "auto"
    if form not in ("auto", "lines"):
        if settings.text_columns or document.delimiter:
            raise UserError(f'data.items = "{form}" is for plain text. In a table, each row is an item.')
        if form == "paragraphs":
            items = read_paragraphs(document, settings)
        else:
            items = read_list(document, form, notes)
        return items[1:] if settings.header else items

    is_declared_table = settings.delimiter != "auto" or settings.text_columns or document.delimiter
    if not (is_declared_table or settings.verbatim) and is_only_like_a_table(document):
        items = read_list(document, form, notes)
        return items[1:] if settings.header else items
    table = Table(document, settings)
    # A number after a space may be part of the item or a count. `read_list` decides which.
    is_plain = table.delimiter == "none" or (table.delimiter == "space" and settings.delimiter == "auto")
    lone_column = table.is_list and settings.text_columns in (None, [1]) and form == "auto"
    has_header = lone_column and settings.header is None and table.starts_with(headings_for(document.path))
    if has_header:
        notes.append(
            f"Took the first line of {document.path.name} for a header. data.header = false keeps it."
        )
    if is_plain and not settings.text_columns and not (settings.header and table.is_list):
        items = read_list(document, "lines" if settings.delimiter == "none" else form, notes)
        has_header |= bool(settings.header)
    else:
        items = [cell_text(text, settings) for text in _column_texts(table, settings, notes)]
    return items[1:] if has_header else items


def _text(document: Document, settings: DataSettings, notes: list[str]) -> list[str]:
    # Verse and source code can look like columns, so only a file such as .csv is checked for columns.
    if settings.text_columns or document.ending in TABLE_SUFFIXES:
        table = Table(document, settings)
        if settings.text_columns or table.delimiter != "none":
            return [f"{text}\n" for text in _column_texts(table, settings, notes)]
    return document.chunks


def _column_texts(table: Table, settings: DataSettings, notes: list[str]) -> list[str]:
    if not settings.text_columns and not table.is_list:
        may_be_list = settings.kind == "lines" and table.document.ending not in TABLE_SUFFIXES
        hint = ' If each cell is an item, set data.items = "commas".'
        raise UserError(
            f"{table.document.path} {table.describe()}. Choose what to learn with data.text_columns: "
            'header names, or numbers from 1. To take whole lines instead, set data.delimiter = "none".'
            + (hint if may_be_list and table.delimiter == "comma" else "")
        )
    wanted = columns_of("data.text_columns", settings.text_columns or [1])
    return [" ".join(cells) for _, cells in table.select(wanted, notes)]
