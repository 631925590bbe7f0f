"""Decides if a file is a list, a text, prompts with answers, or labelled. Start at `interpretations`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from statistics import median
from typing import Any

from engine.config import DataSettings
from engine.config.data import Column
from engine.config.root import check
from engine.data.files.conversations import holds_conversations
from engine.data.files.delimiters import NUMBER, TABLE_SUFFIXES, looks_like_header
from engine.data.files.folders import PROSE
from engine.data.files.formats import is_fasttext
from engine.data.files.lists import find_form, is_only_like_a_table
from engine.data.files.reading import Document
from engine.data.files.tables import Table, columns_of, is_table
from engine.data.pairs import FEWEST_ANSWERS, usual_columns
from engine.data.sources import Sources
from engine.errors import UserError
from engine.events import Interpretation
from engine.text import listed

LINES_EXAMINED, FILES_EXAMINED = 2000, 20
LONGEST_ITEM = 100  # If the median line has more bytes than this, the lines are paragraphs, not a list.
FRONT_MATTER = re.compile(r"---\n[\w-]+:")  # the YAML with which a note or a blog post begins
WORDS_IN_A_NAME = 4  # If a column's median cell has more words than this, the column holds sentences.
IDENTIFIER = re.compile(r"[0-9a-fA-F-]{16,}|https?://\S+|\d{4}-\d\d-\d\d.*")  # an id, a URL or a date
LABEL_NAMES = {"label", "class", "sentiment", "target", "spam", "rating", "stars"}
AMOUNT_NAMES = {"count", "frequency", "freq", "number", "n", "total", "population"}
KINDS = {"lines": "a list", "text": "running text", "pairs": "pairs", "labelled": "a labelled table"}
# These built-in sources need not be opened, or downloaded. The others are examined like any file.
KNOWN_KINDS = {"names": "lines", "makemore-names": "lines", "shakespeare": "text", "python-docs": "text"}
KIND_IMPLIED_BY = {
    "label_column": "labelled",
    "prompt_column": "pairs",
    "answer_column": "pairs",
    "items": "lines",
}


@dataclass(frozen=True)
class ColumnSample:
    """The first non-empty cells of one column."""

    column: Column
    values: list[str]

    def __str__(self) -> str:
        return f"column {self.column}" if isinstance(self.column, int) else self.column

    @property
    def has_few_values(self) -> bool:
        is_amount = str(self.column).casefold() in AMOUNT_NAMES
        return not is_amount and 0 < len(set(self.values)) <= len(self.values) / FEWEST_ANSWERS

    @property
    def is_category(self) -> bool:
        has_breaks = any("\n" in value for value in self.values)  # A list of tags has line breaks.
        return self.has_few_values and not has_breaks

    @property
    def is_text(self) -> bool:
        are_codes = all(NUMBER.fullmatch(value) or IDENTIFIER.fullmatch(value) for value in self.values)
        are_ids = str(self.column).casefold() == "id" and all(value[-1:].isdigit() for value in self.values)
        return not (self.has_few_values or are_codes or are_ids)

    @property
    def is_multiline(self) -> bool:
        return 2 * sum("\n" in value for value in self.values) > len(self.values)

    @property
    def has_sentences(self) -> bool:
        return median(len(value.split()) for value in self.values) > WORDS_IN_A_NAME


def interpretations(given: Mapping[str, Any]) -> list[Interpretation]:
    """Return the ways in which a source can be read. There are several only if it is ambiguous.

    Only the first rows are examined, with the data loaders' own tests. `given` holds data.source and any
    other settings that the user chose. No result contradicts those settings.
    """
    data = {key.removeprefix("data."): value for key, value in given.items() if key.startswith("data.")}
    kind = data.get("kind") or next((kind for name, kind in KIND_IMPLIED_BY.items() if name in data), None)
    settings = check(DataSettings, data)
    if settings.source in KNOWN_KINDS:
        return [_reading(kind or KNOWN_KINDS[settings.source])]
    settled = {f"data.{name}": value for name, value in data.items()} | ({"data.kind": kind} if kind else {})
    likely, others = _readings_of_files(settings, kind)
    if settings.text_columns and not kind:  # With no label column, the task is language modelling.
        settled["data.kind"] = kind = "lines" if _chosen_columns_are_short(settings) else "text"
    for options in (likely, others):
        if agreeing := [each for each in options if each.values | settled == settled | each.values]:
            return agreeing
    return [_reading(kind or "lines")]  # Loading the data will report which settings are missing.


def _readings_of_files(
    settings: DataSettings, kind: str | None
) -> tuple[list[Interpretation], list[Interpretation]]:
    """Return the likely interpretations, and the other ones that the user's settings could still select."""
    documents = _first_documents(settings, kind)
    first = documents[0]
    if is_fasttext(first):
        return [_reading("labelled")], []
    if _has_columns(first, settings):
        return _readings_of_table(Table(first, settings))
    if not all(_is_list(each, settings) for each in documents):
        return [_reading("text")], []
    if len(documents) == 1 or not Sources(settings).category_folder("train"):
        return [_reading("lines", **_without_columns(first, settings))], []
    if not _are_categories(documents):
        return [_reading("text")], []
    return [_reading("pairs", "a list for each category, which is named by its file")], []


def _are_categories(documents: list[Document]) -> bool:
    """Whether each file is a list for one category. Personal notes have front matter or few lines."""
    if any(FRONT_MATTER.match("".join(each.chunks[:1])) for each in documents):
        return False
    sizes = (len(list(islice(filter(str.strip, each.lines()), LINES_EXAMINED))) for each in documents)
    return median(sizes) >= FEWEST_ANSWERS


def _without_columns(document: Document, settings: DataSettings) -> dict[str, str]:
    """Return the setting that keeps lines such as "Doe, Jo" whole, if they would be read as two columns."""
    with suppress(UserError):
        is_prose = document.ending in PROSE and not (find_form(document) or is_only_like_a_table(document))
        is_undecided = is_prose and not document.delimiter
        if is_undecided and Table(document, settings).delimiter in ("comma", "semicolon"):
            return {"delimiter": "none"}
    return {}


def _first_documents(settings: DataSettings, kind: str | None) -> list[Document]:
    sources = Sources(settings.model_copy(update={"kind": kind or "text"}))
    documents = list(islice(sources.documents("train"), FILES_EXAMINED))
    if not kind and documents[0].ending in PROSE:
        with suppress(UserError):  # Read it again, as kind "text" does not parse Markdown tables or JSON.
            return list(islice(Sources(settings).documents("train"), FILES_EXAMINED))
    return documents


def _chosen_columns_are_short(settings: DataSettings) -> bool:
    table = Table(_first_documents(settings, "lines")[0], settings)
    wanted = columns_of("data.text_columns", settings.text_columns)
    return _are_short([" ".join(cells) for _, cells in islice(table.select(wanted, []), LINES_EXAMINED)])


def _has_columns(document: Document, settings: DataSettings) -> bool:
    is_code = document.ending not in (*PROSE, *TABLE_SUFFIXES) and settings.delimiter == "auto"
    if is_code and not document.delimiter:
        return False
    return is_table(document, settings) and not Table(document, settings).is_list


def _is_list(document: Document, settings: DataSettings) -> bool:
    """Whether the document has one entry, such as a name, on each line, as opposed to running text."""
    raw = list(islice(document.lines(), LINES_EXAMINED))
    if not (lines := [line for line in raw if line.strip()]):
        return True
    if document.delimiter or document.ending in TABLE_SUFFIXES:
        return _are_short([" ".join(cells) for cells in Table(document, settings).first_rows()])
    if document.ending not in PROSE:  # source code
        return False
    with suppress(UserError):
        if find_form(document):
            return True
    if not _are_short(lines):
        return False
    if median(len(line.split()) for line in lines) <= 2:
        return True
    longest = sorted(map(len, lines))[len(lines) * 19 // 20]
    is_wrapped = longest > 50 and sum(len(line) > 0.8 * longest for line in lines) > len(lines) / 2
    has_paragraphs = len(lines) < 0.95 * len(raw)
    return not is_wrapped and not has_paragraphs


def _are_short(lines: list[str]) -> bool:
    return not lines or median(len(line.encode()) for line in lines) <= LONGEST_ITEM or _are_poems(lines)


def _are_poems(lines: list[str]) -> bool:
    """Whether the lines are classical Chinese poems, which take as many bytes as a paragraph.

    Poems have a fixed form, so most have one of a few lengths. Wrapped lines of prose do too, but they do not
    end in punctuation.
    """
    usual = sum(count for _, count in Counter(map(len, lines)).most_common(5))
    ended = sum(unicodedata.category(line.rstrip()[-1]).startswith("P") for line in lines if line.strip())
    return median(map(len, lines)) <= LONGEST_ITEM and usual > len(lines) / 2 and ended > 0.9 * len(lines)


def _readings_of_table(table: Table) -> tuple[list[Interpretation], list[Interpretation]]:
    if holds_conversations(table):
        return [_reading("pairs", "pairs, from its messages")], []
    if usual := usual_columns(table):
        return [_reading("pairs", f"pairs: given {usual[0]}, write {usual[1]}")], []
    columns = list(_columns(table))
    texts = [each for each in columns if each.is_text]
    categories = [each for each in columns if each.is_category]
    categories.sort(key=lambda each: len(set(each.values)))
    # Columns of several lines come first, since a poem or an article offers more to learn than its title.
    writable = sorted(texts, key=lambda each: not each.is_multiline)
    items = [_unlabelled(each) for each in writable or categories]
    if texts and categories:
        labels = [each for each in categories if str(each).casefold() in LABEL_NAMES] or categories
        labelled = [_labelled(texts, each) for each in labels]
        by_category = [_pairs(each, writable[0]) for each in categories]
        is_named = str(labels[0]).casefold() in LABEL_NAMES
        if len(texts) == len(labels) == 1 and (is_named or texts[0].has_sentences):
            return labelled, items + by_category
        return [items[0], by_category[0], labelled[0]], [*items, *by_category, *labelled]
    if len(texts) == len(columns) == 2:
        return [_pairs(texts[0], texts[1])], [*items, _pairs(texts[1], texts[0])]
    return items + [_pairs(texts[0], other) for other in texts[1:2]], []


def _columns(table: Table) -> Iterator[ColumnSample]:
    first, *rest = table.first_rows()
    has_header = table.settings.header
    if has_header is None or table.delimiter == "json":
        has_header = table.delimiter == "json" or looks_like_header(first, rest)
    for at, name in enumerate(first):
        values = [row[at] for row in (rest if has_header else [first, *rest]) if at < len(row) and row[at]]
        if values and (name or not has_header):
            yield ColumnSample(name if has_header else at + 1, values)


def _unlabelled(cells: ColumnSample) -> Interpretation:
    kind = "lines" if _are_short(cells.values) else "text"
    return _reading(kind, f"{KINDS[kind]}, from {cells}", text_columns=[cells.column])


def _pairs(prompts: ColumnSample, answers: ColumnSample) -> Interpretation:
    about = f"pairs: given {prompts}, write {answers}"
    return _reading("pairs", about, prompt_column=prompts.column, answer_column=answers.column)


def _labelled(texts: list[ColumnSample], labels: ColumnSample) -> Interpretation:
    """Two columns of sentences become an entailment task. Otherwise the first text column is classified."""
    if len(texts) != 2 or not all(each.has_sentences for each in texts):
        texts = texts[:1]
    about = f"a labelled table: read {listed(map(str, texts))}, and predict {labels}"
    text_columns = [each.column for each in texts]
    found = _reading("labelled", about, text_columns=text_columns, label_column=labels.column)
    return Interpretation(about, found.values | ({"finetune.task": "entail"} if len(texts) == 2 else {}))


def _reading(kind: str, about: str = "", **columns: Any) -> Interpretation:
    values = {"kind": kind} | columns
    return Interpretation(
        about or KINDS.get(kind, kind), {f"data.{name}": value for name, value in values.items()}
    )
