"""Text to token ids and back."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.config import DataSettings
from engine.errors import UserError

Tokens = NDArray[np.integer[Any]]
CHUNK = 1 << 20
# In a vocabulary for items, the line end is the boundary. This stands for a line break inside an item.
LINE_BREAK = "\u2028"


class Tokenizer(ABC):
    boundary: int | None  # the token before and after each item; running text has none
    start: int  # what a model is shown when there is no prompt
    unknown: int | None = None  # what text without a token of its own becomes
    separator = ""  # between labels, for them to read as text
    prompts: Sequence[str] = ()  # if the model answers a prompt, and does not continue it: some to try
    categories: Sequence[str] = ()  # if those are the only ones
    added: Mapping[str, int] = MappingProxyType({})  # tokens beyond `plain`'s that keep their meaning

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def encode(self, text: str) -> Tokens: ...

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    @abstractmethod
    def label(self, token: int) -> str:
        """One token, for an axis or a table."""

    @abstractmethod
    def adapted(self, texts: Sequence[str], bounded: bool) -> "Tokenizer":
        """One that also reads these texts, as items or as running text. Old tokens keep their ids."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Plain values from which `restore_tokenizer` rebuilds this one."""

    @property
    def plain(self) -> "Tokenizer":
        """Without the tokens that a task adds."""
        return self

    @property
    def begins_with_start(self) -> bool:
        """Whether `start` comes before any text that the model is shown."""
        return self.boundary is not None

    def opening(self, prompt: str, start: str = "") -> list[int]:
        """What a model is shown before it writes. `start` is the beginning of what it writes."""
        tokens: list[int] = self.encode(prompt + start).tolist()
        return [self.start, *tokens] if self.begins_with_start or not tokens else tokens

    def typed(self, text: str) -> list[int]:
        """The same, from one text."""
        return self.opening(text)

    def encode_items(self, items: Sequence[str]) -> Tokens:
        """One stream, with a boundary before, between and after the items."""
        boundary = np.array([self.boundary], np.int32)
        return np.concatenate([boundary, *(part for item in items for part in (self.encode(item), boundary))])


class CharTokenizer(Tokenizer):
    """A token per character. With `bounded`, one token is the boundary: shown as a dot, but no character."""

    def __init__(self, characters: str, bounded: bool) -> None:
        self.characters = characters
        self._symbols = "\n" * (bounded and "\n" not in characters) + characters
        self.start = max(0, self._symbols.find("\n"))
        self.boundary = self.start if bounded else None
        self._ids = np.full(0x110000, len(self), np.min_scalar_type(len(self)))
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
            unseen = self._shown(text[int(ids.argmax())])
            raise UserError(f"The model has never seen the character {unseen!r} (U+{ord(unseen):04X}).")
        return ids

    def _shown(self, text: str) -> str:
        return text if self.boundary is None else text.replace(LINE_BREAK, "\n")

    def decode(self, ids: Sequence[int]) -> str:
        return self._shown("".join(self._symbols[token] for token in ids if token != self.boundary))

    def label(self, token: int) -> str:
        return "." if token == self.boundary else self._shown(self._symbols[token])

    def adapted(self, texts: Sequence[str], bounded: bool) -> "CharTokenizer":
        needed = set(CharTokenizer.fit(texts, bounded)._symbols)
        return CharTokenizer(self._symbols + "".join(sorted(needed - set(self._symbols))), bounded)

    def state(self) -> dict[str, Any]:
        return {"type": "char", "characters": self.characters, "bounded": self.boundary is not None}


def _code_points(text: str) -> Iterator[NDArray[np.uint32]]:
    """In chunks, since a code point takes four bytes."""
    for start in range(0, len(text), CHUNK):
        yield np.frombuffer(text[start : start + CHUNK].encode("utf-32-le", "surrogatepass"), "<u4")


def fit_tokenizer(settings: DataSettings, splits: dict[str, list[str]]) -> Tokenizer:
    bounded = settings.kind != "text"
    if settings.tokenizer == "word":
        from engine.data.words import WordTokenizer

        return WordTokenizer.fit(splits["train"], bounded, settings.min_count, settings.special_tokens)
    if settings.tokenizer == "bpe":
        from engine.data.bpe import BpeTokenizer

        return BpeTokenizer.fit(splits["train"], bounded, settings.vocab_size, settings.special_tokens)
    # The alphabet comes from every split, so that any validation item can be scored.
    return CharTokenizer.fit(["".join(items) for items in splits.values()], bounded)


def restore_tokenizer(state: dict[str, Any]) -> Tokenizer:
    if state["type"] == "marked":
        from engine.data.marked import MarkedTokenizer

        return MarkedTokenizer(restore_tokenizer(state["inner"]))
    if state["type"] == "pairs":
        from engine.data.answering import PairTokenizer

        return PairTokenizer(restore_tokenizer(state["inner"]), state["prompts"], state["are_categories"])
    if state["type"] == "chat":
        from engine.data.chat import ChatTokenizer

        return ChatTokenizer(restore_tokenizer(state["inner"]), state["prompts"])
    if state["type"] == "word":
        from engine.data.words import WordTokenizer

        return WordTokenizer(state["words"], state["bounded"], state["special_tokens"])
    if state["type"] == "bpe":
        from engine.data.bpe import BpeTokenizer, Conventions

        conventions = Conventions(**state.get("conventions", {}))
        return BpeTokenizer(state["definition"], state["bounded"], state["special_tokens"], conventions)
    return CharTokenizer(state["characters"], state["bounded"])
