"""Rows of a table with something to predict, read and split."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter

from engine.config import DataSettings, FinetuneSettings
from engine.data.files.formats import from_classes, from_fasttext, is_fasttext
from engine.data.files.tables import Table, cell_text, columns_of, is_table
from engine.data.labels import (
    MANY_NUMBERS,
    are_scores,
    is_number,
    missing_labels,
    plain_number,
    refuse_tag_lists,
    usual_spellings,
)
from engine.data.overlap import overlap_notes, overlaps
from engine.data.sources import Manifest, Sources, with_known_columns
from engine.data.splits import count_duplicates, digest, held_out, split_items
from engine.errors import UserError
from engine.text import counted, first_few

DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+")
TEXT_AND_LABEL = {"text_columns": ["text"], "label_column": "label"}


@dataclass(frozen=True, slots=True)
class Row:
    texts: tuple[str, ...]
    choices: tuple[str, ...]
    label: str  # a class, a score, or the right choice
    line: int | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class LabelledCorpus:
    splits: dict[str, list[Row]]  # train, val and test
    has_scores: bool  # and not classes or choices
    items: int  # rows as read, repeats included
    duplicates: int  # rows that repeat an earlier row's texts, whatever their label
    overlap: dict[str, float]  # the share of a held-out split that is also in train
    notes: tuple[str, ...]  # what was cut or skipped
    digest: str
    manifest: Manifest

    def texts(self) -> dict[str, list[str]]:
        """What a model reads in each split, labels aside."""
        return {split: [" ".join(r.texts + r.choices) for r in rows] for split, rows in self.splits.items()}


def load_labelled(
    settings: DataSettings, finetune: FinetuneSettings | None = None, manifest: Manifest | None = None
) -> LabelledCorpus:
    """A run's `manifest` makes it the data that the run started with."""
    sources, finetune = Sources(settings, manifest), finetune or FinetuneSettings()
    notes, is_choice = sources.notes, bool(settings.choice_columns)
    separate = {split: read_rows(sources, split) for split in sources.by_split}
    if not settings.verbatim:
        separate = _with_tidy_labels(separate, is_choice, notes)
    parts = list(separate.values())
    labels = {row.label for part in parts for row in part}
    has_scores = not is_choice and are_scores(labels, finetune)
    has_classes = not is_choice and not has_scores
    if (
        has_classes
        and finetune.labels == "auto"
        and len(labels) > MANY_NUMBERS
        and all(map(is_number, labels))
    ):
        notes.append(
            f'The labels are {len(labels):,} classes. If they are amounts, set finetune.labels = "score".'
        )

    items, duplicates = sum(map(len, parts)), count_duplicates(parts, inputs)
    stratified = has_classes and settings.stratify and settings.split != "ordered"
    main = separate.pop("train")
    splits = split_items(main, separate, settings, inputs, notes, attrgetter("label") if stratified else None)
    if has_classes:
        notes += _absent_classes(splits, labels)
    asked = {split: list(map(inputs, rows)) for split, rows in splits.items()}
    overlap = overlaps(asked["train"], held_out(asked), running=False)
    notes += overlap_notes(overlap, "train")
    lines = {split: [f"{inputs(row)}\0{row.label}" for row in rows] for split, rows in splits.items()}
    return LabelledCorpus(
        splits, has_scores, items, duplicates, overlap, tuple(notes), digest(lines), sources.manifest
    )


def read_rows(sources: Sources, split: str = "train") -> list[Row]:
    """In file order."""
    source = sources.by_split[split]
    settings = with_known_columns(source, sources.settings)
    documents = list(sources.documents(split))
    unnamed = settings.text_columns in (None, ["text"]) and settings.label_column in (None, "label")
    root = sources.category_folder(split) if len(documents) > 1 and settings.files == "auto" else None
    if unnamed and all(map(is_fasttext, documents)):
        documents, settings = list(map(from_fasttext, documents)), settings.model_copy(update=TEXT_AND_LABEL)
    elif unnamed and root and not any(is_table(each, settings, ["text", "label"]) for each in documents[:3]):
        documents = [from_classes(root, documents)]
        settings = settings.model_copy(update=TEXT_AND_LABEL)
    rows = [row for each in documents for row in table_rows(Table(each, settings), sources.notes)]
    if not rows:
        raise UserError(" ".join([f"{source} is empty: it has 0 rows.", *sources.notes]))
    return rows


def table_rows(table: Table, notes: list[str], *, labelled: bool = True) -> Iterator[Row]:
    settings = table.settings
    texts = columns_of("data.text_columns", settings.text_columns)
    choices = columns_of("data.choice_columns", settings.choice_columns)
    label_column = settings.label_column if labelled else None
    labels = [] if label_column is None else [("data.label_column", label_column)]
    if not texts or (labelled and not labels):
        missing = ["data.text_columns"] * (not texts) + ["data.label_column"] * (labelled and not labels)
        raise UserError(
            f"{table.document.path} {table.describe()}. "
            f"Set {' and '.join(missing)}: header names, or numbers from 1."
        )
    for line, cells in table.select([*texts, *choices, *labels], notes):
        cells = [cell_text(cell, settings) for cell in cells]
        label = cells.pop() if labelled else ""
        # Spreadsheets separate with semicolons where the comma is the decimal sign.
        if table.delimiter == "semicolon" and DECIMAL_COMMA.fullmatch(label):
            label = label.replace(",", ".")
        if not (settings.verbatim or choices):
            label = plain_number(label)
        yield Row(tuple(cells[: len(texts)]), tuple(cells[len(texts) :]), label, line)


def inputs(row: Row) -> str:
    """For a single text, the text itself: a name then has the same split as a row and as a line."""
    return "\0".join(row.texts + row.choices)


def _with_tidy_labels(parts: dict[str, list[Row]], is_choice: bool, notes: list[str]) -> dict[str, list[Row]]:
    counts = Counter(row.label for rows in parts.values() for row in rows)
    missing = missing_labels(counts)
    if is_choice:  # where a label may be the text of an answer, and any text can be right
        missing -= {row.label for rows in parts.values() for row in rows if row.label in row.choices}
    if missing:
        skipped = sum(counts.pop(label) for label in missing)
        notes.append(
            f"Skipped {counted(skipped, 'row')} whose label is missing: {', '.join(sorted(missing))}."
        )
    usual = {label: label for label in counts} if is_choice else usual_spellings(counts, notes)
    if not is_choice:
        refuse_tag_lists(set(usual.values()))
    tidy = {
        split: [
            row if usual[row.label] == row.label else replace(row, label=usual[row.label])
            for row in rows
            if row.label in usual
        ]
        for split, rows in parts.items()
    }
    if empty := next((split for split, rows in tidy.items() if not rows), None):
        raise UserError(f"No {empty} row has a label. Check data.label_column.")
    return tidy


def _absent_classes(splits: dict[str, list[Row]], labels: set[str]) -> list[str]:
    notes = []
    for split, name in (("train", "training"), ("val", "validation")):
        if absent := sorted(labels - {row.label for row in splits[split]}):
            notes.append(f"No {name} row has these labels: {first_few(absent, 8)}.")
    return notes
