"""The interface of a tokenizer, which turns text into token ids and back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.integer[Any]]
CHUNK = 1 << 20  # characters that are processed at once, to save memory
# An item is one entry of a list, such as a name. In a vocabulary for items, "\n" is the boundary token
# between them, so this character stands for a line break inside an item.
LINE_BREAK = "\u2028"


class Tokenizer(ABC):
    boundary: int | None  # the token before and after each item; running text has none
    start: int  # the token that a model is shown when there is no prompt
    unknown: int | None = None  # the token for text that is outside the vocabulary
    separator = ""  # the string that joins the labels of tokens into readable text
    prompts: Sequence[str] = ()  # example prompts, if the model answers prompts and does not continue them
    categories: Sequence[str] = ()  # the only valid prompts, if the prompts are categories
    added: Mapping[str, int] = MappingProxyType({})  # the ids of the tokens added to `plain`, by name

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def encode(self, text: str) -> Tokens: ...

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    @abstractmethod
    def label(self, token: int) -> str:
        """Return the text that shows one token on an axis or in a table."""

    @abstractmethod
    def adapted(self, texts: Sequence[str], bounded: bool) -> "Tokenizer":
        """Return a tokenizer that also covers `texts`, as items if `bounded`. Old tokens keep their ids."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Return the plain values from which `restore_tokenizer` rebuilds this tokenizer."""

    @property
    def plain(self) -> "Tokenizer":
        """This tokenizer without the special tokens that a task adds."""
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
        """Return the tokenizer to write as tokenizer.json when the model is exported for other programs."""
        return self

    def opening(self, prompt: str, start: str = "") -> list[int]:
        """Return the tokens that a model is shown before it generates. The text `start` begins its output."""
        tokens: list[int] = self.encode(prompt + start).tolist()
        return [self.start, *tokens] if self.begins_with_start or not tokens else tokens

    def completions(self, tokens: Sequence[int]) -> list[int]:
        """Return the tokens whose text starts with the joined text of `tokens`. Only BPE has any."""
        return []

    def typed(self, text: str) -> list[int]:
        """Return the `opening` for a typed text. If the model answers prompts, "prompt -> start" works."""
        return self.opening(text)

    def encode_items(self, items: Sequence[str]) -> Tokens:
        """Encode the items as one stream, with a boundary before, between and after them."""
        boundary = np.array([self.boundary], np.int32)
        return np.concatenate([boundary, *(part for item in items for part in (self.encode(item), boundary))])


class WrappingTokenizer(Tokenizer):
    """Adds a task's format and special tokens around `inner`, which encodes the text itself."""

    def __init__(self, inner: Tokenizer) -> None:
        self.inner = inner
        self.unknown, self.separator = inner.unknown, inner.separator

    @property
    def plain(self) -> Tokenizer:
        return self.inner

    def encode(self, text: str) -> Tokens:
        return self.inner.encode(text)

    def adapted(self, texts: Sequence[str], bounded: bool) -> Tokenizer:
        return self.inner.adapted(texts, bounded)
