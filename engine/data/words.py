"""A token per word, as in Bengio et al. 2003."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from engine.data.tokenizers import Tokenizer, Tokens

LINE_END, RARE = 0, 1
# No word is spelled like these: brackets are punctuation.
FIRST_WORDS = ["\n", "<rare>"]
# Listed rather than taken as "not \w", which would cut words at every combining vowel sign.
PUNCTUATION = re.escape(string.punctuation.replace("_", "")) + "¡«»¿\u2010-\u2027\u3001-\u3011！，：；？।"
LETTERS = rf"[^\s{PUNCTUATION}]+"
# A word, with any apostrophes or hyphens inside it; a run of one punctuation mark; or a line end.
TOKEN = re.compile(rf"{LETTERS}(?:['’-]{LETTERS})*|([{PUNCTUATION}])\1*|\n")
NEEDLESS_SPACE = re.compile(r" (?=[\n,.;:!?)\]])|(?<=[\n(\[]) ")


def split_words(text: str) -> Iterable[str]:
    return (match[0] for match in TOKEN.finditer(text))


class WordTokenizer(Tokenizer):
    """Rare and unknown words share one token. Spacing is not kept."""

    def __init__(self, words: list[str], bounded: bool) -> None:
        self.words = words
        self.boundary = LINE_END if bounded else None
        self.start = LINE_END
        self._ids = {word: token for token, word in enumerate(words)}

    @classmethod
    def fit(cls, texts: Sequence[str], bounded: bool, min_count: int) -> "WordTokenizer":
        counts = Counter(word for text in texts for word in split_words(text))
        common = [word for word, count in counts.most_common() if count >= min_count and word != "\n"]
        return cls(FIRST_WORDS + common, bounded)

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, text: str) -> Tokens:
        return np.fromiter((self._ids.get(word, RARE) for word in split_words(text)), np.int32)

    def encode_items(self, items: Sequence[str]) -> Tokens:
        return self.encode("\n".join(["", *items, ""]))

    def decode(self, ids: Sequence[int]) -> str:
        return NEEDLESS_SPACE.sub("", " ".join(self.words[token] for token in ids if token != self.boundary))

    def label(self, token: int) -> str:
        return "<end>" if token == self.boundary else self.words[token]

    def adapted(self, texts: Sequence[str], bounded: bool) -> "WordTokenizer":
        return WordTokenizer(self.words, bounded)

    def state(self) -> dict[str, Any]:
        return {"type": "word", "words": self.words, "bounded": self.boundary is not None}
