"""Adds the three special tokens of GPT-1's fine-tuning to a tokenizer: start, delimiter and extract."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from engine.data.tokens.base import Tokenizer, WrappingTokenizer

MARKS = ("<start>", "<delimiter>", "<extract>")  # The label is predicted from the activations at <extract>.


class MarkedTokenizer(WrappingTokenizer):
    """The special tokens come after the inner tokenizer's tokens, which therefore keep their ids."""

    def __init__(self, inner: Tokenizer) -> None:
        super().__init__(inner)
        self.start, self.delimiter, self.extract = range(len(inner), len(self))
        self.boundary = self.extract  # Sampling stops at the boundary, so a sample is one row's text.

    def __len__(self) -> int:
        return len(self.inner) + len(MARKS)

    def decode(self, ids: Sequence[int]) -> str:
        shown = (token for token in ids if token not in (self.start, self.extract))
        runs = groupby(shown, lambda token: token == self.delimiter)
        return "".join(" | " if is_delimiter else self.inner.decode(list(run)) for is_delimiter, run in runs)

    def label(self, token: int) -> str:
        return self.inner.label(token) if token < self.start else MARKS[token - self.start]

    def state(self) -> dict[str, Any]:
        return {"type": "marked", "inner": self.inner.state()}
