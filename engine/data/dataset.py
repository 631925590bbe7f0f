"""A corpus as streams of tokens, with the losses that any model should beat."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from engine.config import Config
from engine.data.baselines import bigram_loss
from engine.data.corpus import Corpus
from engine.data.tokenizers import CHUNK, Tokenizer, Tokens
from engine.errors import UserError

MAX_VOCABULARY = 200_000
TOKENS_CHECKED = 1_000_000


@dataclass(frozen=True)
class Dataset:
    """Every token of a stream but the first is a target. Items have a boundary on each side."""

    tokenizer: Tokenizer
    streams: dict[str, Tokens]
    characters: dict[str, int]  # per split, an item's end counted as one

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


def tokenize(corpus: Corpus, tokenizer: Tokenizer) -> Dataset:
    if len(tokenizer) > MAX_VOCABULARY:
        raise UserError(
            f"The vocabulary has {len(tokenizer):,} tokens, and the limit is {MAX_VOCABULARY:,}. "
            'Raise data.min_count, or set data.tokenizer = "bpe".'
        )
    running, streams, characters = corpus.kind == "text", {}, {}
    for split, items in corpus.splits.items():
        streams[split] = tokenizer.encode("".join(items)) if running else tokenizer.encode_items(items)
        characters[split] = sum(map(len, items)) + (0 if running else len(items))
    dataset = Dataset(tokenizer, streams, characters)
    dataset.require("train")
    dataset.require("val")
    return dataset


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
