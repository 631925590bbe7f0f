"""Reads and splits a table of texts with labels, which are classes, scores or correct choices."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter

from engine.config import DataSettings, FinetuneSettings
from engine.data.files.formats import from_classes, from_fasttext, is_fasttext
from engine.data.files.tables import Table, cell_text, columns_of, is_table
from engine.data.overlap import overlap_notes, overlaps
from engine.data.sources import Manifest, Sources, with_known_columns
from engine.data.splits import count_duplicates, digest, held_out, split_items
from engine.errors import UserError
from engine.text import counted, first_few

MAX_CLASSES = 1000
MANY_NUMBERS = 12  # With more distinct numeric labels than this, they may be scores and not classes.
MISSING = re.compile(r"nan|<na>|#n/?[avd]|#[\w/]+[!?]", re.IGNORECASE)  # also matches spreadsheet errors
WITH_UNIT = re.compile(r"[$€£¥]?\s?([-−+]?\d[\d.]*)\s?[%$€£¥]?")
# These mean "missing" only if the other labels are numbers. Otherwise NA may be North America, for example.
MISSING_AMONG_NUMBERS = {"na", "n/a", "null", "none", "?", "-", "–"}
TAG_SEPARATOR = re.compile(r"\s*[,;|]\s*")
DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+")
TEXT_AND_LABEL = {"text_columns": ["text"], "label_column": "label"}


def is_number(label: str) -> bool:
    try:
        return math.isfinite(float(label))
    except ValueError:
        return False


def plain_number(label: str) -> str:
    """Strip a number's unit, so that 79% becomes 79, and replace a typographic minus by a plain one."""
    return number[1].replace("−", "-") if (number := WITH_UNIT.fullmatch(label)) else label


def meaning(label: str) -> Hashable:
    """Normalise a label, so that 1 equals 1.0 and TRUE equals True. Single letters keep their case."""
    if is_number(label) and abs(float(label)) < 2**53:  # Larger integers can round to the same float.
        return float(label)
    return " ".join(label.casefold().split()) if len(label) > 1 else label


def missing_labels(labels: Collection[str]) -> set[str]:
    words = {label for label in labels if not is_number(label)}
    missing = {word for word in words if MISSING.fullmatch(word)}
    among_numbers = len(labels) - len(words) > 1
    if among_numbers and all(word.casefold() in MISSING_AMONG_NUMBERS for word in words - missing):
        return words
    return missing


def usual_spellings(labels: Counter[str], notes: list[str]) -> dict[str, str]:
    """Map each label to the most common spelling among the labels that mean the same."""
    alike = defaultdict(list)
    for label in sorted(labels, key=lambda label: (-labels[label], len(label), label)):
        alike[meaning(label)].append(label)
    for spellings in [each for each in alike.values() if len(each) > 1][:3]:
        notes.append(f"The labels {' and '.join(map(repr, spellings))} count as one.")
    return {label: spellings[0] for spellings in alike.values() for label in spellings}


def refuse_tag_lists(labels: Collection[str]) -> None:
    """Refuse labels that list several tags. A comma alone is no proof, as "Washington, DC" shows."""
    tags = {label: frozenset(tag.strip("[]'\" ") for tag in TAG_SEPARATOR.split(label)) for label in labels}
    spellings = Counter(tags.values())
    numbers = all(re.fullmatch(r"-?\d+(,\d+)?", label) for label in labels)
    for label in sorted(label for label in labels if len(tags[label]) > 1):
        alone = [frozenset([tag]) in spellings for tag in tags[label]]
        if numbers:
            cause = "is a number with a decimal comma, or two classes. Write a decimal point, or keep one"
        elif spellings[tags[label]] > 1 or all(alone) or (any(alone) and ", " not in label):
            cause = "lists several tags, and a classifier gives one label to a text. Keep one tag a row"
        else:
            continue
        raise UserError(
            f"The label {label!r} {cause}. To make each spelling a class, set data.verbatim = true."
        )


def are_scores(labels: Collection[str], finetune: FinetuneSettings) -> bool:
    """Whether the distinct `labels` are scores for regression, as opposed to classes."""
    words = sorted(label for label in labels if not is_number(label))
    if finetune.labels == "score" and words:
        raise UserError(f'finetune.labels = "score", but the label {words[0]!r} is not a number.')
    if finetune.labels != "auto":
        return finetune.labels == "score"
    if not words and len(labels) > 2:  # noqa: SIM102
        if finetune.task == "similarity" or not all(float(label).is_integer() for label in labels):
            return True
    if len(labels) > MANY_NUMBERS and 0 < len(words) <= len(labels) / 10:
        raise UserError(
            f"The labels look like scores, but {words[0]!r} is not a number. "
            'Correct it, or set finetune.labels = "classes".'
        )
    if len(labels) > MAX_CLASSES:
        raise UserError(
            f"data.label_column has {len(labels):,} different values. If it is the right column, "
            'set finetune.labels to "classes" or "score".'
        )
    return False


@dataclass(frozen=True, slots=True)
class Row:
    texts: tuple[str, ...]  # one for each of data.text_columns
    choices: tuple[str, ...]  # the options of a multiple-choice question, if the row is one
    label: str  # a class, a score, or the right choice
    line: int | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class LabelledCorpus:
    splits: dict[str, list[Row]]  # train, val and test
    has_scores: bool  # whether the labels are scores, as opposed to classes or choices
    items: int  # the number of rows read, including repeats
    duplicates: int  # rows that repeat an earlier row's texts, whatever their label
    overlap: dict[str, float]  # for each held-out split, the share that is also in train
    notes: tuple[str, ...]  # what was cut or skipped
    digest: str  # a hash of the splits' contents
    manifest: Manifest  # which files were read

    def texts(self) -> dict[str, list[str]]:
        return {split: [" ".join(r.texts + r.choices) for r in rows] for split, rows in self.splits.items()}

    def val_digest(self) -> str:
        return ""  # This hash tells whose bits per character are comparable, and labels have no such score.


def load_labelled(
    settings: DataSettings, finetune: FinetuneSettings | None = None, manifest: Manifest | None = None
) -> LabelledCorpus:
    """Read and split the rows. Given a run's `manifest`, read the same files that the run started with."""
    sources, finetune = Sources(settings, manifest), finetune or FinetuneSettings()
    notes = sources.notes
    is_choice = bool(settings.choice_columns)
    separate = {split: read_rows(sources, split) for split in sources.by_split}
    if not settings.verbatim:
        separate = _with_tidy_labels(separate, is_choice, notes)
    parts = list(separate.values())
    labels = {row.label for part in parts for row in part}
    has_scores = not is_choice and are_scores(labels, finetune)
    has_classes = not is_choice and not has_scores
    are_many_numbers = len(labels) > MANY_NUMBERS and all(map(is_number, labels))
    if has_classes and finetune.labels == "auto" and are_many_numbers:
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
        missing = [] if texts else ["data.text_columns"]
        if labelled and not labels:
            missing.append("data.label_column")
        raise UserError(
            f"{table.document.path} {table.describe()}. "
            f"Set {' and '.join(missing)}: header names, or numbers from 1."
        )
    for line, cells in table.select([*texts, *choices, *labels], notes):
        cells = [cell_text(cell, settings) for cell in cells]
        label = cells.pop() if labelled else ""
        # In countries with a decimal comma, spreadsheets separate the columns with semicolons.
        if table.delimiter == "semicolon" and DECIMAL_COMMA.fullmatch(label):
            label = label.replace(",", ".")
        if not (settings.verbatim or choices):
            label = plain_number(label)
        yield Row(tuple(cells[: len(texts)]), tuple(cells[len(texts) :]), label, line)


def inputs(row: Row) -> str:
    """Join a row's texts into the key that decides its split. A lone text has the same key as in a list."""
    return "\0".join(row.texts + row.choices)


def _with_tidy_labels(parts: dict[str, list[Row]], is_choice: bool, notes: list[str]) -> dict[str, list[Row]]:
    counts = Counter(row.label for rows in parts.values() for row in rows)
    missing = missing_labels(counts)
    if is_choice:  # A label that is the text of one of its row's choices is not missing, even if it is NaN.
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
