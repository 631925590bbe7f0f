"""A corpus as streams of tokens, with the losses that any model should beat."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np

from engine.data.corpus import Corpus
from engine.data.tokenizers import Tokenizer, Tokens
from engine.errors import UserError

MAX_VOCABULARY = 200_000
BASELINE_TOKENS = 4_000_000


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
        digest = hashlib.sha256(self.streams["val"][:BASELINE_TOKENS].astype("<u4").tobytes())
        digest.update(f"{self.targets('val')} {len(self.tokenizer)}".encode())
        return digest.hexdigest()[:16]

    def baselines(self) -> dict[str, float]:
        """Validation loss of uniform guessing, and of an add-one count bigram."""
        size = len(self.tokenizer)
        train, val = (self.streams[split][:BASELINE_TOKENS].astype(np.int64) for split in ("train", "val"))
        seen, counts = np.unique(train[:-1] * size + train[1:], return_counts=True)
        asked, weights = np.unique(val[:-1] * size + val[1:], return_counts=True)
        at = np.searchsorted(seen, asked).clip(max=len(seen) - 1)
        pairs = np.where(seen[at] == asked, counts[at], 0) + 1
        totals = np.bincount(train[:-1], minlength=size)[asked // size] + size
        return {
            "uniform": math.log(size),
            "bigram": float(np.average(np.log(totals / pairs), weights=weights)),
        }


def tokenize(corpus: Corpus, tokenizer: Tokenizer) -> Dataset:
    if len(tokenizer) > MAX_VOCABULARY:
        raise UserError(
            f"The vocabulary has {len(tokenizer):,} tokens, and the limit is {MAX_VOCABULARY:,}. "
            'Raise data.min_count, or set data.tokenizer = "bpe".'
        )
    running = corpus.kind == "text"
    dataset = Dataset(
        tokenizer,
        {
            split: tokenizer.encode("".join(items)) if running else tokenizer.encode_items(items)
            for split, items in corpus.splits.items()
        },
        {
            split: sum(map(len, items)) + (0 if running else len(items))
            for split, items in corpus.splits.items()
        },
    )
    dataset.require("train")
    dataset.require("val")
    return dataset
