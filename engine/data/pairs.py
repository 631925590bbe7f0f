"""Prompts and their answers, read and split: two columns of a table, or a file for each category."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from engine.config import DataSettings
from engine.config.data import Column
from engine.data.corpus import Corpus, read_items
from engine.data.files.conversations import FORM, holds_conversations, read_conversations
from engine.data.files.folders import root_of
from engine.data.files.formats import SPLIT_NAME, named_like_a_split
from engine.data.files.headers import looks_like_header
from engine.data.files.reading import Document, clean, unpacked
from engine.data.files.tables import Table, cell_text
from engine.data.overlap import overlap_notes, overlaps
from engine.data.sources import Manifest, Sources, with_known_columns
from engine.data.splits import count_duplicates, digest, held_out, split_items
from engine.errors import UserError
from engine.text import ARROW, first_few, shortened

JOINT = "\0"  # between a prompt and its answer; no text holds it
MOST_CATEGORIES, FEWEST_ANSWERS = 2000, 5  # different answers to the average prompt
USUAL_COLUMNS = (
    *(("prompt", name) for name in ("answer", "completion", "response")),
    *(("instruction", name) for name in ("output", "response")),
    *(("question", "answer"), ("input", "output"), ("source", "target")),
)


@dataclass(frozen=True)
class PairCorpus(Corpus):
    """An item is a prompt, JOINT and an answer. A conversation has more turns, and may have a system's."""

    categories: dict[str, int]  # pairs of each, the commonest first; none if the prompts are free text

    def texts(self) -> dict[str, list[str]]:
        if self.categories:
            return {split: list(map(answer_of, part)) for split, part in self.splits.items()}
        return {split: [t for pair in part for t in pair.split(JOINT)] for split, part in self.splits.items()}

    def written(self) -> list[str]:
        return list(map(answer_of, super().written()))


def prompt_of(pair: str) -> str:
    turns = pair.split(JOINT)
    return turns[len(turns) % 2]


def answer_of(pair: str) -> str:
    return pair.rpartition(JOINT)[2]


def load_pairs(settings: DataSettings, manifest: Manifest | None = None) -> PairCorpus:
    sources = Sources(settings, manifest)
    separate, notes = {split: read_pairs(sources, split) for split in sources.by_split}, sources.notes
    parts = list(separate.values())
    categories = _categories(list(chain(*parts)), settings)
    # What is held out must be new to the model: the answer within a category, and otherwise the prompt.
    key, class_of = (answer_of, prompt_of) if categories else (prompt_of, None)
    main = separate.pop("train")
    splits = split_items(
        main, separate, settings, key, notes, None if settings.split == "ordered" else class_of
    )
    if absent := sorted(categories.keys() - set(map(prompt_of, splits["train"]))):
        notes.append(f"No training pair is of these categories: {first_few(absent, 8)}.")
    overlap = overlaps(splits["train"], held_out(splits), running=False)
    notes += overlap_notes(overlap, "train")
    sizes = sum(map(len, parts)), count_duplicates(parts, str)
    return PairCorpus(
        "pairs", splits, *sizes, overlap, tuple(notes), digest(splits), sources.manifest, categories
    )


def read_pairs(sources: Sources, split: str = "train") -> list[str]:
    source = sources.by_split[split]
    settings, root = with_known_columns(source, sources.settings), root_of(source)
    pairs: list[str] = []
    for document in sources.documents(split):
        table = Table(document, settings)
        if not settings.names_columns and holds_conversations(table):
            pairs += map(JOINT.join, read_conversations(table, sources.notes))
        elif root.is_dir() and not settings.names_columns and not usual_columns(table):
            pairs += _from_category(document, root, settings, sources.notes)
        else:
            pairs += _from_table(table, sources.notes)
    if not pairs:
        raise UserError(" ".join([f"{source} is empty: it has 0 pairs.", *sources.notes]))
    return pairs


def usual_columns(table: Table) -> tuple[Column, Column] | None:
    """Those whose names say that they are a prompt and an answer."""
    names = _names(table)
    return next((columns for columns in USUAL_COLUMNS if names.issuperset(columns)), None)


def _names(table: Table) -> set[str]:
    return {name.casefold() for row in table.first_rows()[:1] for name in row}


def _from_category(document: Document, root: Path, settings: DataSettings, notes: list[str]) -> list[str]:
    """The category is the name of the file, or of the folder that it is in."""
    path = unpacked(document.path.relative_to(root))
    category = clean(path.parts[0] if len(path.parts) > 1 else path.stem)
    if SPLIT_NAME.fullmatch(category):
        raise named_like_a_split(root / path.parts[0], "category")
    return [category + JOINT + item for item in read_items(document, settings, notes)]


def _from_table(table: Table, notes: list[str]) -> Iterator[str]:
    settings = table.settings
    prompt, answer = _columns(table, notes)
    if isinstance(prompt, int) and settings.header is None and (rows := table.first_rows()):
        first = ARROW.join(shortened(cell, 20) for cell in rows[0][:2])
        notes.append(f"Took the first row, {first}, for a pair. If it is a header, set data.header = true.")
    # Tables of instructions keep the text that some of them are about in a column of its own.
    has_inputs = prompt == "instruction" and not settings.names_columns and "input" in _names(table)
    inputs = dict(table.select([("data.prompt_column", "input")], [])) if has_inputs else {}
    for line, cells in table.select([("data.prompt_column", prompt), ("data.answer_column", answer)], notes):
        cells[0] = "\n\n".join([cells[0], *inputs.get(line, ())])
        yield JOINT.join(cell_text(cell, settings) for cell in cells)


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


def _categories(pairs: list[str], settings: DataSettings) -> dict[str, int]:
    if any(pair.count(JOINT) > 1 for pair in pairs):
        return {}
    counts = Counter(map(prompt_of, pairs))
    are_few = len(counts) <= min(MOST_CATEGORIES, len(set(pairs)) / FEWEST_ANSWERS)
    if settings.prompts == "categories" or (settings.prompts == "auto" and are_few):
        return dict(sorted(counts.items(), key=lambda each: (-each[1], each[0])))
    return {}
