"""The character-level tokenizer, which has one token for each character."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.data.tokens.base import CHUNK, LINE_BREAK, Tokenizer, Tokens
from engine.errors import UserError


class CharTokenizer(Tokenizer):
    """With `bounded`, the data is a list, and the line end is the token between entries, shown as a dot."""

    def __init__(self, characters: str, bounded: bool) -> None:
        self.characters = characters
        self._symbols = "\n" + characters if bounded and "\n" not in characters else characters
        self.start = max(0, self._symbols.find("\n"))
        self.boundary = self.start if bounded else None
        self._ids = np.full(0x110000, len(self), np.min_scalar_type(len(self)))  # indexed by code point
        self._ids[[ord(symbol) for symbol in self._symbols]] = np.arange(len(self))

    @classmethod
    def fit(cls, texts: Sequence[str], bounded: bool) -> "CharTokenizer":
        seen = np.zeros(0x110000, bool)
        for text in texts:
            for points in _code_points(text):
                seen[points] = True
        if bounded and seen[ord("\n")]:
            seen[[ord("\n"), ord(LINE_BREAK)]] = False, True
        return cls("".join(map(chr, np.flatnonzero(seen))), bounded)

    def __len__(self) -> int:
        return len(self._symbols)

    def encode(self, text: str) -> Tokens:
        return self._encode(text if self.boundary is None else text.replace("\n", LINE_BREAK))

    def encode_items(self, items: Sequence[str]) -> Tokens:
        if LINE_BREAK in self._symbols:
            items = [item.replace("\n", LINE_BREAK) for item in items]
        return self._encode("\n".join(["", *items, ""]))

    def _encode(self, text: str) -> Tokens:
        ids = np.concatenate([self._ids[:0], *(self._ids[points] for points in _code_points(text))])
        if len(ids) and ids.max() == len(self):
            unseen = self._unescaped(text[int(ids.argmax())])
            raise UserError(f"The model has never seen the character {unseen!r} (U+{ord(unseen):04X}).")
        return ids

    def _unescaped(self, text: str) -> str:
        return text if self.boundary is None else text.replace(LINE_BREAK, "\n")

    def decode(self, ids: Sequence[int]) -> str:
        return self._unescaped("".join(self._symbols[token] for token in ids if token != self.boundary))

    def label(self, token: int) -> str:
        return "." if token == self.boundary else self._unescaped(self._symbols[token])

    def adapted(self, texts: Sequence[str], bounded: bool) -> "CharTokenizer":
        needed = set(CharTokenizer.fit(texts, bounded)._symbols)
        return CharTokenizer(self._symbols + "".join(sorted(needed - set(self._symbols))), bounded)

    def state(self) -> dict[str, Any]:
        return {"type": "char", "characters": self.characters, "bounded": self.boundary is not None}


def _code_points(text: str) -> Iterator[NDArray[np.uint32]]:
    """Yield the text's code points in chunks, which saves memory, since each takes four bytes."""
    for start in range(0, len(text), CHUNK):
        yield np.frombuffer(text[start : start + CHUNK].encode("utf-32-le", "surrogatepass"), "<u4")
