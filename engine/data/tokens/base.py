"""Text to token ids and back: all that the rest of the engine may ask of a tokenizer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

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

    @property
    def chat_template(self) -> str:
        """The Jinja template with which other programs can talk to the model, if it has one."""
        return ""

    def for_export(self) -> "Tokenizer":
        """Return the tokenizer that an export writes as tokenizer.json."""
        return self

    def opening(self, prompt: str, start: str = "") -> list[int]:
        """What a model is shown before it writes. `start` is the beginning of what it writes."""
        tokens: list[int] = self.encode(prompt + start).tolist()
        return [self.start, *tokens] if self.begins_with_start or not tokens else tokens

    def completions(self, tokens: Sequence[int]) -> list[int]:
        """The tokens whose text starts with the text of all of `tokens`. Only BPE tokens have any."""
        return []

    def typed(self, text: str) -> list[int]:
        """The same, from one text."""
        return self.opening(text)

    def encode_items(self, items: Sequence[str]) -> Tokens:
        """One stream, with a boundary before, between and after the items."""
        boundary = np.array([self.boundary], np.int32)
        return np.concatenate([boundary, *(part for item in items for part in (self.encode(item), boundary))])
