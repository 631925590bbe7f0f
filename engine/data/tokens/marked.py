"""A tokenizer with the three tokens that fine-tuning adds: start, delimiter and extract."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from engine.data.tokens.base import Tokenizer, Tokens

MARKS = ("<start>", "<delimiter>", "<extract>")


class MarkedTokenizer(Tokenizer):
    """The marks come after every old token, so those keep their ids."""

    def __init__(self, inner: Tokenizer) -> None:
        self.inner = inner
        self.start, self.delimiter, self.extract = range(len(inner), len(self))
        self.unknown, self.separator = inner.unknown, inner.separator
        self.boundary = self.extract  # so a sample is one row of the task

    def __len__(self) -> int:
        return len(self.inner) + len(MARKS)

    @property
    def plain(self) -> Tokenizer:
        return self.inner

    def encode(self, text: str) -> Tokens:
        return self.inner.encode(text)

    def decode(self, ids: Sequence[int]) -> str:
        shown = (token for token in ids if token not in (self.start, self.extract))
        runs = groupby(shown, lambda token: token == self.delimiter)
        return "".join(" | " if is_delimiter else self.inner.decode(list(run)) for is_delimiter, run in runs)

    def label(self, token: int) -> str:
        return self.inner.label(token) if token < self.start else MARKS[token - self.start]

    def adapted(self, texts: Sequence[str], bounded: bool) -> Tokenizer:
        return self.inner.adapted(texts, bounded)

    def state(self) -> dict[str, Any]:
        return {"type": "marked", "inner": self.inner.state()}
