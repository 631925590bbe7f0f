"""The word-level tokenizer, which has one token for each word, as in Bengio et al. 2003."""

import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from engine.data.tokens.base import LINE_BREAK, Tokenizer, Tokens

LINE_END, RARE = 0, 1  # the ids of the two FIRST_WORDS
FIRST_WORDS = ["\n", "<rare>"]  # Every vocabulary starts with these.
# Punctuation is listed, because treating all of \W as punctuation would cut words at combining vowel signs.
PUNCTUATION = re.escape(string.punctuation.replace("_", "")) + "¡«»¿\u2010-\u2027\u3001-\u3011！，：；？।"
LETTERS = rf"[^\s{PUNCTUATION}]+"
# A token is a word, with any apostrophes or hyphens inside it; a run of one punctuation mark; or a line end.
TOKEN = rf"{LETTERS}(?:['’-]{LETTERS})*|([{PUNCTUATION}])\1*|\n"
SPECIAL = r"</?\w+>|<\|\w+\|>|\[(?:UNK|PAD|SEP|CLS|MASK)\]"  # found in pre-tokenized corpora
NEEDLESS_SPACE = re.compile(r" (?=[\n,.;:!?)\]])|(?<=[\n(\[]) ")


def token_pattern(special_tokens: bool) -> re.Pattern[str]:
    return re.compile(f"{SPECIAL}|{TOKEN}" if special_tokens else TOKEN)


class WordTokenizer(Tokenizer):
    """Rare and unknown words share one token. Spacing is not kept."""

    unknown = RARE
    separator = " "

    def __init__(self, words: list[str], bounded: bool, special_tokens: bool = True) -> None:
        self.words = words
        self.special_tokens = special_tokens
        self.pattern = token_pattern(special_tokens)
        self.boundary = LINE_END if bounded else None
        self.start = LINE_END
        self._ids = {word: token for token, word in enumerate(words)}
        if bounded:  # LINE_END then separates the entries of a list, so a break inside one is LINE_BREAK.
            self._ids["\n"] = self._ids.get(LINE_BREAK, RARE)

    @classmethod
    def fit(
        cls, texts: Sequence[str], bounded: bool, min_count: int, special_tokens: bool = True
    ) -> "WordTokenizer":
        pattern = token_pattern(special_tokens)
        counts = Counter(match[0] for text in texts for match in pattern.finditer(text))
        common = [word for word, count in counts.most_common() if count >= min_count]
        line_break = [LINE_BREAK] if bounded and "\n" in counts else []
        words = FIRST_WORDS + [word for word in common if word not in FIRST_WORDS] + line_break
        return cls(words, bounded, special_tokens)

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, text: str) -> Tokens:
        return np.fromiter(self._tokens(text), np.int32)

    def encode_items(self, items: Sequence[str]) -> Tokens:
        ended = (token for item in items for token in (*self._tokens(item), LINE_END))
        return np.fromiter(chain([LINE_END], ended), np.int32)

    def decode(self, ids: Sequence[int]) -> str:
        return NEEDLESS_SPACE.sub("", " ".join(self.label(token) for token in ids if token != self.boundary))

    def label(self, token: int) -> str:
        return "<end>" if token == self.boundary else self.words[token].replace(LINE_BREAK, "\n")

    def adapted(self, texts: Sequence[str], bounded: bool) -> "WordTokenizer":
        return WordTokenizer(self.words, bounded, self.special_tokens)

    def state(self) -> dict[str, Any]:
        switches = {"bounded": self.boundary is not None, "special_tokens": self.special_tokens}
        return {"type": "word", "words": self.words, **switches}

    def _tokens(self, text: str) -> Iterator[int]:
        return (self._ids.get(match[0], RARE) for match in self.pattern.finditer(text))
