"""A corpus as streams of tokens, with the losses that any model should beat."""

import hashlib
import math
from dataclasses import dataclass

from engine.data.baselines import bigram_loss
from engine.data.corpus import Corpus
from engine.data.tokenizers import CHUNK, Tokenizer, Tokens
from engine.errors import UserError

MAX_VOCABULARY = 200_000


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
