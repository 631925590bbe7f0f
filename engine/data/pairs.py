"""Reads and splits pairs (a prompt and its answer), from chats, two columns or a file per category."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter, methodcaller
from pathlib import Path

from engine.config import DataSettings
from engine.config.data import Column
from engine.data import format_3_pairs
from engine.data.corpus import Corpus, read_items
from engine.data.dialogue import Dialogue
from engine.data.files.conversations import (
    FORM,
    PROMPT_FIELDS,
    USUAL_COLUMNS,
    ConversationReader,
    field_name,
    holds_conversations,
    place_prefix,
    unused_parts,
)
from engine.data.files.delimiters import looks_like_header
from engine.data.files.formats import SPLIT_NAME, named_like_a_split
from engine.data.files.reading import Document, clean, unpacked
from engine.data.files.tables import Table, cell_text
from engine.data.overlap import overlap_notes, overlaps
from engine.data.sources import Manifest, Sources, with_known_columns
from engine.data.splits import count_duplicates, digest, held_out, split_items
from engine.errors import UserError
from engine.text import ARROW, counted, first_few, shortened

MOST_CATEGORIES = 2000
# A category is a prompt with many answers, such as a language with its surnames. It gets a token of its own.
FEWEST_ANSWERS = 5  # Prompts count as categories only if they average this many different answers.
MOST_WORDS_IN_A_CATEGORY = 4
SENTENCE_END = re.compile(r"([?!。？！：؟]|\s\S+[.:])\s*$")  # A lone word with a dot is an abbreviation.
UNSPACED_WORD = re.compile(r"[\u3040-\u9fff]{2}")  # Chinese and Japanese words have about two characters.
FEWEST_PROMPTS_TO_HOLD_OUT = 10


@dataclass(frozen=True)
class PairCorpus(Corpus):
    """A corpus of dialogues. In `splits`, each dialogue is joined into one text."""

    dialogues: dict[str, list[Dialogue]]
    categories: dict[str, int]  # pairs per category, most common first. Free-text prompts have none.
    read_as_format: int | None  # 3 if the files were read as release 0.2.0 read them, for one of its runs

    def texts(self) -> dict[str, list[str]]:
        return {split: list(self._texts(part)) for split, part in self.dialogues.items()}

    def written(self) -> list[str]:
        turns = (turn for part in self.dialogues.values() for each in part for turn in each.turns)
        return [turn.text_with_reasoning for turn in turns if turn.is_target]

    def _texts(self, dialogues: list[Dialogue]) -> Iterator[str]:
        for dialogue in dialogues:
            for prompt, answer in dialogue.exchanges():
                if not self.categories:
                    yield prompt
                yield answer.text_with_reasoning


def load_pairs(settings: DataSettings, manifest: Manifest | None = None) -> PairCorpus:
    sources = Sources(settings, manifest)
    notes = sources.notes
    separate = {split: read_pairs(sources, split) for split in sources.by_split}
    every = list(chain(*separate.values()))
    duplicates = count_duplicates([every], methodcaller("as_item"))
    categories = _categories(every, len(every) - duplicates, settings)
    key = _split_key(every, len(every) - duplicates, bool(categories), settings, notes)
    class_of = attrgetter("prompt") if categories and settings.split != "ordered" else None
    dialogues = split_items(separate.pop("train"), separate, settings, key, notes, class_of)
    if absent := sorted(categories.keys() - {each.prompt for each in dialogues["train"]}):
        notes.append(f"No training pair has these categories: {first_few(absent, 8)}.")
    splits = {split: [each.as_item() for each in part] for split, part in dialogues.items()}
    overlap = overlaps(splits["train"], held_out(splits), running=False)
    notes += overlap_notes(overlap, "train")
    common = (splits, len(every), duplicates, overlap, tuple(notes), digest(splits), sources.manifest)
    return PairCorpus("pairs", *common, dialogues, categories, settings.read_as_format)


def read_pairs(sources: Sources, split: str = "train") -> list[Dialogue]:
    source, notes = sources.by_split[split], sources.notes
    settings, root = with_known_columns(source, sources.settings), sources.category_folder(split)
    dialogues: list[Dialogue] = []
    for document in sources.documents(split):
        table = Table(document, settings)
        if settings.read_as_format and format_3_pairs.holds_messages(table):
            dialogues += format_3_pairs.read_messages(table, notes)
        elif not (settings.read_as_format or settings.names_columns) and holds_conversations(table):
            dialogues += ConversationReader(table).read(table.records(), notes)
        elif root is not None and not settings.names_columns and not usual_columns(table):
            dialogues += _from_category(document, root, settings, notes)
        else:
            dialogues += _from_columns(table, *_columns(table, notes), notes)
    if not dialogues:
        raise UserError(" ".join([f"{source} is empty: it has 0 pairs.", *notes]))
    return dialogues


def usual_columns(table: Table) -> tuple[Column, Column] | None:
    """Return the prompt and answer columns if they have standard names, such as question and answer."""
    names = _column_names(table)
    known = format_3_pairs.USUAL_COLUMNS if table.settings.read_as_format else USUAL_COLUMNS
    return next((columns for columns in known if names.issuperset(columns)), None)


def _column_names(table: Table) -> set[str]:
    return {field_name(name) for row in table.first_rows()[:1] for name in row}


def _from_category(
    document: Document, root: Path, settings: DataSettings, notes: list[str]
) -> list[Dialogue]:
    """Pair each entry of a list with its category, which is the name of the file or of its subfolder."""
    path = unpacked(document.path.relative_to(root))
    category = clean(path.parts[0] if len(path.parts) > 1 else path.stem)
    if SPLIT_NAME.fullmatch(category):
        raise named_like_a_split(root / path.parts[0], "category")
    return [Dialogue.pair(category, item, path.name) for item in read_items(document, settings, notes)]


def _from_columns(table: Table, prompt: Column, answer: Column, notes: list[str]) -> list[Dialogue]:
    settings, names, columns = table.settings, _column_names(table), (field_name(prompt), field_name(answer))
    if isinstance(prompt, int) and settings.header is None and (rows := table.first_rows()):
        first = ARROW.join(shortened(cell, 20) for cell in rows[0][:2])
        notes.append(f"Took the first row, {first}, for a pair. If it is a header, set data.header = true.")
    cells = table.select([("data.prompt_column", prompt), ("data.answer_column", answer)], notes)
    # Columns such as `system` are used only beside a standard prompt name: `planet,system` is not chat data.
    is_usual = columns[0] in PROMPT_FIELDS or holds_conversations(table)
    has_instructions = is_usual and names.issuperset(columns)
    if settings.read_as_format:
        cells = format_3_pairs.with_inputs(cells, table, prompt, names)
    elif has_instructions and table.delimiter == "json":
        return ConversationReader(table, columns).read(table.records(), notes)
    elif has_instructions and len(names) > 2:
        whole_rows = dict(table.records())
        return ConversationReader(table, columns).read(((line, whole_rows[line]) for line, _ in cells), notes)
    else:
        notes += unused_parts(table, names - set(columns))
    prefix = place_prefix(table)
    return [
        Dialogue.pair(cell_text(asked, settings), cell_text(answered, settings), f"{prefix} {line:,}")
        for line, (asked, answered) in cells
    ]


def _columns(table: Table, notes: list[str]) -> tuple[Column, Column]:
    prompt, answer = table.settings.prompt_column, table.settings.answer_column
    if prompt is not None and answer is not None:
        if prompt == answer:
            raise UserError(f"data.prompt_column and data.answer_column are both {prompt}. Give two columns.")
        return prompt, answer
    if prompt is None and answer is None:
        if usual := usual_columns(table):
            return usual
        first, *rest = table.first_rows() or [[]]
        if len(first) == 2 and table.delimiter != "json" and not looks_like_header(first, rest):
            notes.append(f"Took the first column of {table.document.path.name} for the prompts.")
            return 1, 2
    raise UserError(
        f"{table.document.path} {table.describe()}. Set data.prompt_column and data.answer_column: header "
        "names, or numbers from 1. Or give a folder with a file for each category"
        + (f", or lines such as {FORM}" if table.delimiter == "json" else ".")
    )


def _categories(dialogues: list[Dialogue], distinct: int, settings: DataSettings) -> dict[str, int]:
    """Count the pairs of each category. Return no counts if the prompts are free text."""
    if settings.prompts == "text" or not all(each.is_plain_pair for each in dialogues):
        return {}
    counts = Counter(each.prompt for each in dialogues)
    if settings.prompts == "auto":
        # What a user said in a chat is never a category, since an export lists the categories.
        if any(each.is_chat for each in dialogues):
            return {}
        if len(counts) > min(MOST_CATEGORIES, distinct / FEWEST_ANSWERS):
            return {}
        if not settings.read_as_format and 2 * sum(map(_is_sentence, counts)) >= len(counts):
            return {}
    return dict(sorted(counts.items(), key=lambda each: (-each[1], each[0])))


def _is_sentence(prompt: str) -> bool:
    words = max(len(prompt.split()), len(UNSPACED_WORD.findall(prompt)))
    return bool(SENTENCE_END.search(prompt)) or words > MOST_WORDS_IN_A_CATEGORY


def _split_key(
    dialogues: list[Dialogue], distinct: int, are_categories: bool, settings: DataSettings, notes: list[str]
) -> Callable[[Dialogue], str]:
    """Return a key function. Dialogues with equal keys go to the same split, which prevents leakage."""
    if are_categories:
        return attrgetter("answer")
    if settings.read_as_format:
        return attrgetter("prompt")
    prompts = len({each.asked for each in dialogues})
    # With only a handful of prompts, holding one out would throw away much of the data.
    if settings.prompts == "auto" and prompts < FEWEST_PROMPTS_TO_HOLD_OUT and prompts * 2 <= distinct:
        notes.append(
            f"With only {counted(prompts, 'different prompt')}, validation holds new answers to the same "
            "prompts. It does not show how the model answers a new prompt."
        )
        return Dialogue.as_item
    return attrgetter("asked")
