"""Pairs as tokens: the boundary, the prompt, a token that calls for the answer, the answer, the boundary."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.data.pairs import JOINT, PairCorpus, answer_of, prompt_of
from engine.data.tokens.base import Tokenizer, Tokens
from engine.errors import UserError
from engine.text import ARROW, first_few, near_miss, shortened

EXAMPLES, CATEGORIES_NAMED = 6, 12


@dataclass(frozen=True)
class Pairs:
    stream: Tokens
    is_answer: NDArray[np.bool_]  # for each token; an answer's end counts
    firsts: NDArray[np.int64]  # where each pair starts
    lasts: NDArray[np.int64]  # and where its last token is

    @classmethod
    def single(cls, stream: Tokens, is_answer: NDArray[np.bool_]) -> "Pairs":
        return cls(stream, is_answer, np.array([0]), np.array([len(stream) - 1]))

    @classmethod
    def joined(cls, singles: Sequence["Pairs"]) -> "Pairs":
        edges = np.cumsum([0, *(len(each.stream) for each in singles)])
        stream = np.concatenate([np.zeros(0, np.int32), *(each.stream for each in singles)])
        is_answer = np.concatenate([np.zeros(0, bool), *(each.is_answer for each in singles)])
        return cls(stream, is_answer, edges[:-1], edges[1:] - 1)

    def first(self, targets: int) -> "Pairs":
        """The fewest whole pairs whose answers have so many tokens."""
        count = int(np.searchsorted(self.is_answer.cumsum()[self.lasts], targets)) + 1
        end = self.lasts[:count][-1] + 1
        return Pairs(self.stream[:end], self.is_answer[:end], self.firsts[:count], self.lasts[:count])


def some_prompts(corpus: PairCorpus) -> list[str]:
    """From validation, for samples to answer."""
    return list(dict.fromkeys(map(prompt_of, corpus.splits["val"])))[:EXAMPLES]


class AnsweringTokenizer(Tokenizer):
    """For a model that is given a prompt and writes an answer. `inner` spells the text of both."""

    def __init__(self, inner: Tokenizer, prompts: Sequence[str]) -> None:
        self.inner, self.prompts = inner, prompts
        self.start, self.boundary = inner.start, inner.boundary
        self.unknown, self.separator = inner.unknown, inner.separator

    @abstractmethod
    def encode_pairs(self, pairs: Sequence[str]) -> Pairs: ...

    @property
    def plain(self) -> Tokenizer:
        return self.inner

    def encode(self, text: str) -> Tokens:
        return self.inner.encode(text)

    def adapted(self, texts: Sequence[str], bounded: bool) -> Tokenizer:
        return self.inner.adapted(texts, bounded)

    def typed(self, text: str) -> list[int]:
        prompt, _, start = text.partition(ARROW) if ARROW in text else (text.removesuffix(" ->"), "", "")
        return self.opening(prompt or self.prompts[0], start)


class PairTokenizer(AnsweringTokenizer):
    """A category is not spelt out: it has a token of its own, which also calls for the answer."""

    def __init__(self, inner: Tokenizer, prompts: Sequence[str], are_categories: bool) -> None:
        super().__init__(inner, prompts)
        self.categories = prompts if are_categories else ()
        self.added = {name: len(inner) + n for n, name in enumerate(self.categories or [JOINT])}

    @classmethod
    def of(cls, inner: Tokenizer, corpus: PairCorpus) -> "PairTokenizer":
        return cls(inner, list(corpus.categories) or some_prompts(corpus), bool(corpus.categories))

    def __len__(self) -> int:
        return len(self.inner) + len(self.added)

    def decode(self, ids: Sequence[int]) -> str:
        return self.inner.decode([token for token in ids if token < len(self.inner)])

    def label(self, token: int) -> str:
        if token < len(self.inner):
            return self.inner.label(token)
        return f"<{self.categories[token - len(self.inner)]}>" if self.categories else "<answer>"

    def state(self) -> dict[str, Any]:
        prompts = {"prompts": list(self.prompts), "are_categories": bool(self.categories)}
        return {"type": "pairs", "inner": self.inner.state(), **prompts}

    def opening(self, prompt: str, start: str = "") -> list[int]:
        spelt = [] if self.categories else self.encode(prompt.strip()).tolist()
        return [self.start, *spelt, self._call(prompt), *self.encode(start).tolist()]

    def encode_pairs(self, pairs: Sequence[str]) -> Pairs:
        """As a list of prompts and answers in turn, in which every other boundary is then replaced."""
        if any(pair.count(JOINT) > 1 for pair in pairs):
            raise UserError(
                "A conversation with a system message or several turns needs a base with a chat template, "
                "as the preset chat-lora has."
            )
        prompts = list(map(prompt_of, pairs))
        spelt = [""] * len(pairs) if self.categories else prompts
        texts = [text for both in zip(spelt, map(answer_of, pairs), strict=True) for text in both]
        stream = self.inner.encode_items(texts).astype(np.int32)
        is_edge = stream == self.boundary
        edges = np.flatnonzero(is_edge)
        if len(edges) != len(texts) + 1:
            raise UserError("A pair holds the token that ends one. Set data.special_tokens = false.")
        stream[edges[1::2]] = list(map(self._call, prompts))
        edges_before = np.cumsum(is_edge) - is_edge
        return Pairs(stream, (edges_before > 0) & (edges_before % 2 == 0), edges[:-1:2], edges[2::2])

    def _call(self, prompt: str) -> int:
        if not self.categories:
            return self.added[JOINT]
        if prompt in self.added:
            return self.added[prompt]
        if alike := [name for name in self.categories if name.casefold() == prompt.strip().casefold()]:
            return self.added[alike[0]]
        starting = [name for name in self.categories if name.casefold().startswith(prompt.casefold())]
        hint = f" Did you mean {starting[0]}?" if starting else near_miss(prompt, self.categories)
        named = first_few(self.categories, CATEGORIES_NAMED)
        raise UserError(f"There is no category {shortened(prompt, 40)!r}.{hint or f' There are {named}.'}")
