"""Tokenizes a corpus into one stream for each split, and checks that the result suits the model.

An item is one entry of a list, such as a name. A pair is a prompt with its answer.
"""

import hashlib
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from itertools import chain, compress
from typing import Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from engine.config import Config
from engine.data.baselines import bigram_loss
from engine.data.corpus import Corpus
from engine.data.dialogue import Dialogue, are_few, example_prompts, notes_on_skipping
from engine.data.pairs import PairCorpus
from engine.data.tokens.answering import AnsweringTokenizer, Pairs
from engine.data.tokens.base import CHUNK, Tokenizer, Tokens
from engine.errors import UserError
from engine.text import counted, shortened

Value = TypeVar("Value")
MEMO_ENTRIES, MEMO_CHARACTERS = 3, 30_000_000  # These limits bound the memory that a Memo holds.
MAX_VOCABULARY = 200_000
TOKENS_CHECKED = 1_000_000  # Only this many tokens of each split are checked for unknown words.


class Memo(Generic[Value]):
    """Caches the last few tokenizers or datasets that were built. A large corpus is never cached."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Value] = {}

    def of(self, corpus: Corpus, options: Hashable, make: Callable[[], Value]) -> Value:
        if sum(sum(map(len, part)) for part in corpus.splits.values()) > MEMO_CHARACTERS:
            return make()
        if (key := (corpus.kind, corpus.digest, options)) not in self._values:
            self._values = dict([*self._values.items(), (key, make())][-MEMO_ENTRIES:])
        return self._values[key]


@dataclass(frozen=True)
class Dataset:
    """One token stream per split. Every token but the first is a target. Boundary tokens surround items."""

    tokenizer: Tokenizer
    streams: dict[str, Tokens]
    characters: dict[str, int]  # the length of each split. The end of an item counts as one character.
    notes: tuple[str, ...] = field(default=(), kw_only=True)  # about rows that were skipped

    def targets(self, split: str) -> int:
        return max(0, len(self.streams[split]) - 1)

    def require(self, split: str) -> Tokens:
        if not self.targets(split):
            problem = f"The {split} split has nothing to score. See data.fractions."
            raise UserError(" ".join([*self.notes, problem]))
        return self.streams[split]

    def checked(self) -> Self:
        self.require("train")
        self.require("val")
        return self

    def comparison_key(self) -> str:
        """Return a hash that two runs share exactly when their validation losses are comparable."""
        digest, val = hashlib.sha256(), self.streams["val"]
        for start in range(0, len(val), CHUNK):
            digest.update(val[start : start + CHUNK].astype("<u4").tobytes())
        digest.update(f"{self.targets('val')} {len(self.tokenizer)}".encode())
        return digest.hexdigest()[:16]

    def baselines(self) -> dict[str, float]:
        """Return the validation losses of uniform guessing and of a count-based bigram model."""
        size = len(self.tokenizer)
        return {
            "uniform": math.log(size),
            "bigram": bigram_loss(self.streams["train"], self.streams["val"], size),
        }


@dataclass(frozen=True)
class PairDataset(Dataset):
    """A dataset of prompts and answers, in which only the answers' tokens are targets."""

    tokenizer: AnsweringTokenizer
    dialogues: dict[str, list[Dialogue]]
    pairs: dict[str, Pairs]  # the same dialogues as tokens

    @classmethod
    def of(
        cls,
        tokenizer: AnsweringTokenizer,
        dialogues: dict[str, list[Dialogue]],
        pairs: dict[str, Pairs],
        notes: Sequence[str],
    ) -> "PairDataset":
        if notes and not tokenizer.categories:  # Take no example prompt from a skipped pair.
            tokenizer = copy(tokenizer)
            tokenizer.prompts = example_prompts(dialogues["val"])
        characters = {
            split: sum(len(t.text_with_reasoning) + 1 for each in part for t in each.turns if t.is_target)
            for split, part in dialogues.items()
        }
        streams = {split: each.stream for split, each in pairs.items()}
        return cls(tokenizer, streams, characters, dialogues, pairs, notes=tuple(notes)).checked()

    def only(self, kept: Mapping[str, NDArray[np.bool_]], note: str) -> "PairDataset":
        dialogues = {split: list(compress(part, kept[split])) for split, part in self.dialogues.items()}
        pairs = {
            split: Pairs.joined(list(compress(p.each(), kept[split]))) for split, p in self.pairs.items()
        }
        return self.of(self.tokenizer, dialogues, pairs, [*self.notes, note])

    @property
    def example(self) -> str:
        """The first validation pair, as a person would type it."""
        return self.dialogues["val"][0].shown

    def targets(self, split: str) -> int:
        return int(self.pairs[split].is_answer.sum())

    def baselines(self) -> dict[str, float]:
        """Return the baselines of models that see only the answers, and never the prompts."""
        boundary = np.array([self.tokenizer.boundary])
        answers = {split: np.append(boundary, p.stream[p.is_answer]) for split, p in self.pairs.items()}
        return Dataset(self.tokenizer, answers, self.characters).baselines()

    def lengths(self) -> dict[str, Tokens]:
        """Return the length of the model's input for each pair, in tokens."""
        return {split: pairs.lasts - pairs.firsts for split, pairs in self.pairs.items()}


_DATASETS: Memo[Dataset] = Memo()


def tokenize(corpus: Corpus, tokenizer: Tokenizer) -> Dataset:
    if len(tokenizer) > MAX_VOCABULARY:
        raise UserError(
            f"The vocabulary has {len(tokenizer):,} tokens, and the limit is {MAX_VOCABULARY:,}. "
            'Raise data.min_count, or set data.tokenizer = "bpe".'
        )
    if isinstance(corpus, PairCorpus) and isinstance(tokenizer, AnsweringTokenizer):
        return _tokenize_pairs(corpus, tokenizer)
    return _DATASETS.of(corpus, tokenizer, lambda: _tokenize_whole(corpus, tokenizer)).checked()


def _tokenize_whole(corpus: Corpus, tokenizer: Tokenizer) -> Dataset:
    running = corpus.kind == "text"
    streams, characters = {}, {}
    for split, items in corpus.splits.items():
        streams[split] = tokenizer.encode("".join(items)) if running else tokenizer.encode_items(items)
        characters[split] = sum(map(len, items)) + (0 if running else len(items))
    return Dataset(tokenizer, streams, characters)


def _tokenize_pairs(corpus: PairCorpus, tokenizer: AnsweringTokenizer) -> PairDataset:
    dialogues, pairs, problems = dict(corpus.dialogues), {}, []
    for split, part in corpus.dialogues.items():
        try:
            pairs[split] = tokenizer.encode_pairs(part)
        except UserError:  # Encode them one at a time, which is slower, to find the faulty ones.
            dialogues[split], singles = [], []
            for dialogue in part:
                try:
                    singles.append(tokenizer.encode_pairs([dialogue]))
                    dialogues[split].append(dialogue)
                except UserError as error:
                    problems.append(f"{dialogue.place}: {error}")
            pairs[split] = Pairs.joined(singles)
    notes = notes_on_skipping(problems, sum(map(len, corpus.dialogues.values())))
    return PairDataset.of(tokenizer, dialogues, pairs, notes)


def fitted_to(config: Config, dataset: Dataset) -> Dataset:
    """Drop the few pairs that are too long for the model, and refuse data that does not suit it at all."""
    require_known_words(config, dataset.tokenizer, dataset.streams)
    return _pairs_within_context(config, dataset) if isinstance(dataset, PairDataset) else dataset


def _pairs_within_context(config: Config, dataset: PairDataset) -> PairDataset:
    """Keep the pairs that fit in the context, since a model must see the prompt until its answer ends."""
    context, by_split = config.model.context, dataset.lengths()
    lengths = np.concatenate(list(by_split.values()))
    dialogues = list(chain(*dataset.dialogues.values()))
    too_long = int((lengths > context).sum())
    longest = dialogues[int(lengths.argmax())]
    about = f"the longest pair ({longest.place}: {shortened(longest.prompt, 30)!r}) takes {lengths.max():,}"
    if not config.uses("model.block_size") and not config.decided_by_base:
        advice = 'Use a model with a longer context, such as model.type = "gpt".'
    elif not too_long:
        return dataset
    elif are_few(too_long, len(dialogues)):
        note = f"Skipped {counted(too_long, 'pair')} longer than the context of {context:,} tokens: {about}."
        return dataset.only({split: each <= context for split, each in by_split.items()}, note)
    elif config.decided_by_base:
        raising = ", or raise finetune.context" if config.get("finetune.context") else ""
        advice = f"Shorten the {too_long:,} that are too long{raising}."
    else:
        advice = f"Set model.block_size = {lengths.max()}."
    raise UserError(
        f"{config.model.name} with a context of {counted(context, 'token')} would lose the prompt before its "
        f"answer ends: {about}. {advice}"
    )


def require_known_words(config: Config, tokenizer: Tokenizer, streams: Mapping[str, Tokens]) -> None:
    """Refuse data that is mostly outside the vocabulary. Its loss would be low, and would mean nothing."""
    share = max(unknown_share(tokenizer, stream[:TOKENS_CHECKED]) for stream in streams.values())
    if tokenizer.unknown is not None and share > config.data.max_unknown:
        if config.uses("data.tokenizer"):
            advice = 'Set data.tokenizer = "char" or "bpe", or lower data.min_count.'
        else:
            advice = "Choose a base that reads any text, such as hf:distilbert/distilgpt2."
        raise UserError(
            f"{share:.0%} of the words would be {tokenizer.label(tokenizer.unknown)}, so there is little to "
            f"learn. {advice} To go on all the same, raise data.max_unknown."
        )


def unknown_share(tokenizer: Tokenizer, stream: Tokens) -> float:
    """Return the share of words that are unknown. Punctuation and line ends are not counted as words."""
    if tokenizer.unknown is None or not (unknown := int((stream == tokenizer.unknown).sum())):
        return 0.0
    tokens, counts = np.unique(stream, return_counts=True)
    known = sum(
        count
        for token, count in zip(tokens.tolist(), counts.tolist(), strict=True)
        if tokenizer.label(token).strip()[:1].isalnum()
    )
    return float(unknown / (unknown + known))
