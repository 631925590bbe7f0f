"""A corpus as streams of tokens, with the losses that any model should beat."""

import hashlib
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from itertools import chain, compress
from typing import Generic, TypeVar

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

Made = TypeVar("Made")
KEPT, MOST_CHARACTERS = 3, 30_000_000  # more would hold on to much memory
MAX_VOCABULARY = 200_000
TOKENS_CHECKED = 1_000_000


class Memo(Generic[Made]):
    def __init__(self) -> None:
        self._made: dict[Hashable, Made] = {}

    def of(self, corpus: Corpus, how: Hashable, make: Callable[[], Made]) -> Made:
        if sum(sum(map(len, part)) for part in corpus.splits.values()) > MOST_CHARACTERS:
            return make()
        if (key := (corpus.kind, corpus.digest, how)) not in self._made:
            self._made = dict([*self._made.items(), (key, make())][-KEPT:])
        return self._made[key]


@dataclass(frozen=True)
class Dataset:
    """Every token of a stream but the first is a target. Items have a boundary on each side."""

    tokenizer: Tokenizer
    streams: dict[str, Tokens]
    characters: dict[str, int]  # per split, an item's end counted as one
    notes: tuple[str, ...] = field(default=(), kw_only=True)  # about rows that were skipped

    def targets(self, split: str) -> int:
        return max(0, len(self.streams[split]) - 1)

    def require(self, split: str) -> Tokens:
        if not self.targets(split):
            problem = f"The {split} split has nothing to score. See data.fractions."
            raise UserError(" ".join([*self.notes, problem]))
        return self.streams[split]

    def comparison_key(self) -> str:
        """Equal for two runs exactly when their validation losses measure the same thing."""
        digest, val = hashlib.sha256(), self.streams["val"]
        for start in range(0, len(val), CHUNK):
            digest.update(val[start : start + CHUNK].astype("<u4").tobytes())
        digest.update(f"{self.targets('val')} {len(self.tokenizer)}".encode())
        return digest.hexdigest()[:16]

    def baselines(self) -> dict[str, float]:
        """Validation loss of uniform guessing, and of an add-one count bigram."""
        size = len(self.tokenizer)
        return {
            "uniform": math.log(size),
            "bigram": bigram_loss(self.streams["train"], self.streams["val"], size),
        }


@dataclass(frozen=True)
class PairDataset(Dataset):
    """Only the answers are targets."""

    tokenizer: AnsweringTokenizer
    dialogues: dict[str, list[Dialogue]]
    pairs: dict[str, Pairs]

    @classmethod
    def of(
        cls,
        tokenizer: AnsweringTokenizer,
        dialogues: dict[str, list[Dialogue]],
        pairs: dict[str, Pairs],
        notes: Sequence[str],
    ) -> "PairDataset":
        if notes and not tokenizer.categories:  # a sample must not be asked a prompt that was skipped
            tokenizer = copy(tokenizer)
            tokenizer.prompts = example_prompts(dialogues["val"])
        characters = {
            split: sum(len(t.text_with_reasoning) + 1 for each in part for t in each.turns if t.is_target)
            for split, part in dialogues.items()
        }
        streams = {split: each.stream for split, each in pairs.items()}
        dataset = cls(tokenizer, streams, characters, dialogues, pairs, notes=tuple(notes))
        dataset.require("train")
        dataset.require("val")
        return dataset

    def only(self, kept: Mapping[str, NDArray[np.bool_]], note: str) -> "PairDataset":
        dialogues = {split: list(compress(part, kept[split])) for split, part in self.dialogues.items()}
        pairs = {
            split: Pairs.joined(list(compress(p.each(), kept[split]))) for split, p in self.pairs.items()
        }
        return self.of(self.tokenizer, dialogues, pairs, [*self.notes, note])

    @property
    def example(self) -> str:
        """From validation, as a person would type it."""
        return self.dialogues["val"][0].shown

    def targets(self, split: str) -> int:
        return int(self.pairs[split].is_answer.sum())

    def baselines(self) -> dict[str, float]:
        """Of a model that never sees the prompt."""
        boundary = np.array([self.tokenizer.boundary])
        answers = {split: np.append(boundary, p.stream[p.is_answer]) for split, p in self.pairs.items()}
        return Dataset(self.tokenizer, answers, self.characters).baselines()

    def lengths(self) -> dict[str, Tokens]:
        """How many tokens a model reads of each pair."""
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
    dataset = _DATASETS.of(corpus, tokenizer, lambda: _tokenize_whole(corpus, tokenizer))
    dataset.require("train")
    dataset.require("val")
    return dataset


def _tokenize_whole(corpus: Corpus, tokenizer: Tokenizer) -> Dataset:
    running, streams, characters = corpus.kind == "text", {}, {}
    for split, items in corpus.splits.items():
        streams[split] = tokenizer.encode("".join(items)) if running else tokenizer.encode_items(items)
        characters[split] = sum(map(len, items)) + (0 if running else len(items))
    return Dataset(tokenizer, streams, characters)


def _tokenize_pairs(corpus: PairCorpus, tokenizer: AnsweringTokenizer) -> PairDataset:
    dialogues, pairs, problems = dict(corpus.dialogues), {}, []
    for split, part in corpus.dialogues.items():
        try:
            pairs[split] = tokenizer.encode_pairs(part)
        except UserError:  # Only now is it worth taking them one at a time, to find those at fault.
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
    """Without the few pairs that are too long for the model. Data that does not suit it at all is refused."""
    require_known_words(config, dataset.tokenizer, dataset.streams)
    return _whole_pairs(config, dataset) if isinstance(dataset, PairDataset) else dataset


def _whole_pairs(config: Config, dataset: PairDataset) -> PairDataset:
    """A model that no longer sees the prompt would end its answer by chance."""
    context, by_split = config.model.context, dataset.lengths()
    lengths, every = np.concatenate(list(by_split.values())), list(chain(*dataset.dialogues.values()))
    too_long, longest = int((lengths > context).sum()), every[int(lengths.argmax())]
    about = f"the longest pair ({longest.place}: {shortened(longest.prompt, 30)!r}) takes {lengths.max():,}"
    if not config.uses("model.block_size") and not config.decided_by_base:
        advice = 'Use a model with a longer context, such as model.type = "gpt".'
    elif not too_long:
        return dataset
    elif are_few(too_long, len(every)):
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
    """Data that the vocabulary cannot spell would get an excellent loss that means nothing."""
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
    """Among words: punctuation and line ends are always known, and would hide it."""
    if tokenizer.unknown is None or not (unknown := int((stream == tokenizer.unknown).sum())):
        return 0.0
    tokens, counts = np.unique(stream, return_counts=True)
    known = sum(
        count
        for token, count in zip(tokens.tolist(), counts.tolist(), strict=True)
        if tokenizer.label(token).strip()[:1].isalnum()
    )
    return float(unknown / (unknown + known))
