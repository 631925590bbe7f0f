"""Summarizes a dataset, so that a person can check it before training on it."""

from collections import Counter
from collections.abc import Mapping, Sized
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from engine.data.corpus import Corpus
from engine.data.dataset import Dataset
from engine.data.labelled import LabelledCorpus, Row
from engine.data.pairs import PairCorpus
from engine.data.tokens.base import CHUNK
from engine.text import counted, first_few, shortened

RARE_BELOW = 5  # A character is rare if it occurs fewer times than this.
SHOWN = 12  # how many rare characters, or classes, are listed
COMMONEST = 100  # how many characters have their shares reported
EXAMPLES = 8
CONTEXT_SHOWN = 24  # the most tokens of context that an example shows


@dataclass(frozen=True)
class DataSummary:
    kind: str  # lines (a list), text, pairs (prompts with answers) or labelled
    items: int  # list entries, pairs or rows read, including repeats. For running text it counts characters.
    vocab_size: int
    duplicates: int
    split_items: dict[str, int]
    lengths: dict[str, int]  # min, median and max characters in an item; empty for running text
    alphabet: str  # every character, the commonest first
    rare_characters: dict[str, int]  # with their counts, the rarest first
    common_characters: dict[str, float]  # with their shares, the commonest first
    examples: list[list[str]]  # pairs of what a model is shown and what it should answer
    notes: list[str]
    split_tokens: dict[str, int] = field(default_factory=dict)  # counts only targets, unless labelled
    truncated: int = 0  # labelled rows that are longer than the context
    classes: dict[str, int] = field(default_factory=dict)  # rows per label, the commonest first
    scores: dict[str, float] = field(default_factory=dict)  # min, median and max, where labels are scores

    def rows(self) -> list[tuple[str, str]]:
        """Return (heading, text) rows of plain text, without markup. Control characters are escaped."""
        unit = {"text": "character", "lines": "item", "pairs": "pair", "labelled": "row"}[self.kind]
        rare = [f"{character!r} ×{count}" for character, count in self.rare_characters.items()]
        total = sum(self.classes.values())
        classes = [
            f"{shortened(label, 20)} {count:,} ({count / total:.0%})" for label, count in self.classes.items()
        ]
        duplicates = f"{self.duplicates:,} ({self.duplicates / self.items:.1%})"
        examples = [f"{shown} -> {answer}" for shown, answer in self.examples]
        rows = [
            ("Read", counted(self.items, unit)),
            ("Duplicates", "" if self.kind == "text" else duplicates),
            ("Splits", _figures(self.split_items)),
            ("Tokens", _figures(self.split_tokens)),
            ("Lengths", f"{_figures(self.lengths)} characters" if self.lengths else ""),
            ("Vocabulary", counted(self.vocab_size, "token")),
            ("Characters", f"{len(self.alphabet):,}: {shortened(self.alphabet, 60)}"),
            ("Rare", first_few(rare, SHOWN) or f"no character occurs under {RARE_BELOW} times"),
            ("Categories" if self.kind == "pairs" else "Classes", first_few(classes, SHOWN)),
            ("Scores", ", ".join(f"{name} {score:g}" for name, score in self.scores.items())),
            *(("Note", note) for note in self.notes),
            *(("" if at else "Examples", example) for at, example in enumerate(examples)),
        ]
        return [(heading, _visible(text)) for heading, text in rows if text]


def summarize(corpus: Corpus, dataset: Dataset, context: int) -> DataSummary:
    running = corpus.kind == "text"
    return DataSummary(
        kind=corpus.kind,
        items=corpus.items,
        vocab_size=len(dataset.tokenizer),
        duplicates=corpus.duplicates,
        split_items=dataset.characters if running else _sizes(corpus.splits),
        lengths={} if running else _lengths(corpus.written()),
        **_character_fields(list(chain.from_iterable(corpus.texts().values()))),
        examples=_pair_examples(corpus) if isinstance(corpus, PairCorpus) else _examples(dataset, context),
        notes=[*corpus.notes, *dataset.notes],
        split_tokens={split: dataset.targets(split) for split in corpus.splits},
        classes=corpus.categories if isinstance(corpus, PairCorpus) else {},
    )


def _pair_examples(corpus: PairCorpus) -> list[list[str]]:
    pairs = corpus.dialogues["train"][:EXAMPLES]
    return [[shortened(turn.text, 40) for turn in pair.turns[-2:]] for pair in pairs]


def summarize_labelled(corpus: LabelledCorpus, vocab_size: int) -> DataSummary:
    rows = list(chain.from_iterable(corpus.splits.values()))
    texts = ["".join(row.texts + row.choices) for row in rows]
    classes = Counter(row.label for row in rows)
    scores = _scores(rows) if corpus.has_scores else {}
    return DataSummary(
        kind="labelled",
        items=corpus.items,
        vocab_size=vocab_size,
        duplicates=corpus.duplicates,
        split_items=_sizes(corpus.splits),
        lengths=_lengths(texts),
        **_character_fields(texts),
        examples=[[_inputs(row), shortened(row.label, 20)] for row in corpus.splits["train"][:EXAMPLES]],
        notes=list(corpus.notes),
        classes={} if scores else dict(classes.most_common()),
        scores=scores,
    )


def _sizes(splits: Mapping[str, Sized]) -> dict[str, int]:
    return {split: len(part) for split, part in splits.items()}


def _lengths(items: list[str]) -> dict[str, int]:
    lengths = np.fromiter(map(len, items), np.int64, len(items))
    return {"min": int(lengths.min()), "median": int(np.median(lengths)), "max": int(lengths.max())}


def _character_fields(texts: list[str]) -> dict[str, Any]:
    counts = np.zeros(0x110000, np.int64)
    # Short items are joined, which makes counting fast. Running text is not, since that would copy it.
    for text in texts if len(texts) <= 3 else ["".join(texts)]:
        for start in range(0, len(text), CHUNK):
            found = np.bincount(np.frombuffer(text[start : start + CHUNK].encode("utf-32-le"), "<u4"))
            counts[: len(found)] += found
    seen = Counter({chr(point): int(counts[point]) for point in np.flatnonzero(counts)}).most_common()
    rare = {character: count for character, count in reversed(seen) if count < RARE_BELOW}
    shares = {character: count / int(counts.sum()) for character, count in seen[:COMMONEST]}
    alphabet = "".join(character for character, _ in seen)
    return {"alphabet": alphabet, "rare_characters": rare, "common_characters": shares}


def _examples(dataset: Dataset, context: int) -> list[list[str]]:
    tokenizer, stream = dataset.tokenizer, dataset.streams["train"]
    shown = min(context, CONTEXT_SHOWN)
    boundary = tokenizer.boundary
    # Running text has no padding, so its examples start where the context is full.
    first = 1 if boundary is not None else max(1, min(shown, len(stream) - EXAMPLES))
    tokens = stream[: first + EXAMPLES].tolist()
    separator = "" if all(len(tokenizer.label(token)) == 1 for token in tokens) else " "
    examples = []
    for at in range(first, len(tokens)):
        before = tokens[:at]
        if boundary is not None:
            before = [boundary] * shown + before[at - before[::-1].index(boundary) :]
        labels = separator.join(map(tokenizer.label, before[-shown:]))
        target = tokenizer.label(tokens[at]).replace(" ", "␣")
        examples.append([f"…{labels}" if shown < context else labels, target])
        if tokens[at] == boundary:
            break
    return examples


def _scores(rows: list[Row]) -> dict[str, float]:
    values = np.array([float(row.label) for row in rows])
    return {"min": float(values.min()), "median": float(np.median(values)), "max": float(values.max())}


def _inputs(row: Row) -> str:
    parts = row.texts + row.choices
    return " | ".join(shortened(part, max(12, 56 // len(parts))) for part in parts)


def _figures(figures: dict[str, int]) -> str:
    return ", ".join(f"{name} {figure:,}" for name, figure in figures.items())


def _visible(text: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
