"""A corpus as streams of tokens, with the losses that any model should beat."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from engine.config import Config
from engine.data.baselines import bigram_loss
from engine.data.corpus import Corpus
from engine.data.memo import Memo
from engine.data.pairs import JOINT, prompt_of
from engine.data.tokens.answering import AnsweringTokenizer, Pairs
from engine.data.tokens.base import CHUNK, Tokenizer, Tokens
from engine.errors import UserError
from engine.text import ARROW, counted, shortened

MAX_VOCABULARY = 200_000
TOKENS_CHECKED = 1_000_000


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
            raise UserError(f"The {split} split has nothing to score. See data.fractions.")
        return self.streams[split]

    def yardstick(self) -> str:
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

    pairs: dict[str, Pairs]
    example: str  # from validation, as a person would type it
    longest: str  # the start of that pair's prompt, by which to find it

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
    if isinstance(tokenizer, AnsweringTokenizer):
        dataset: Dataset = _tokenize_pairs(corpus, tokenizer)
    else:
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


def _tokenize_pairs(corpus: Corpus, tokenizer: AnsweringTokenizer) -> PairDataset:
    pairs = {split: tokenizer.encode_pairs(items) for split, items in corpus.splits.items()}
    characters = {
        split: sum(len(answer) + 1 for pair in items for answer in pair.split(JOINT)[:0:-2])
        for split, items in corpus.splits.items()
    }
    streams = {split: each.stream for split, each in pairs.items()}
    example = "".join(ARROW.join(pair.split(JOINT)[-2:]) for pair in corpus.splits["val"][:1])
    lengths = np.concatenate([each.lasts - each.firsts for each in pairs.values()])
    longest = list(chain(*corpus.splits.values()))[int(lengths.argmax())]
    return PairDataset(tokenizer, streams, characters, pairs, example, shortened(prompt_of(longest), 30))


def _require_whole_pairs(config: Config, dataset: PairDataset) -> None:
    """A model that no longer sees the prompt would end its answer by chance."""
    model, longest = config.model, max(int(each.max(initial=0)) for each in dataset.lengths().values())
    if not config.uses("model.block_size") and not config.decided_by_base:
        advice = 'Use a model with a longer context, such as model.type = "gpt".'
    elif longest <= model.context:
        return
    elif config.decided_by_base:
        advice = "Shorten it" + ", or raise finetune.context" * bool(config.get("finetune.context")) + "."
    else:
        advice = f"Set model.block_size = {longest}."
    raise UserError(
        f"{model.name} with a context of {counted(model.context, 'token')} would lose the prompt before its "
        f"answer ends: the longest pair, for {dataset.longest!r}, takes {longest:,}. {advice}"
    )


def fitted_to(config: Config, dataset: Dataset) -> Dataset:
    require_known_words(config, dataset.tokenizer, dataset.streams)
    if isinstance(dataset, PairDataset):
        _require_whole_pairs(config, dataset)
    return dataset


require_fit_for = fitted_to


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
