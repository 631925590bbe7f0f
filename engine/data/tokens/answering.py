"""Tokenizes prompt-answer pairs as: boundary token, prompt, a token starting the answer, answer, boundary."""

from abc import abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from engine.data.dialogue import JOINT, Dialogue, Turn, example_prompts, exchanges, usual_system
from engine.data.pairs import PairCorpus
from engine.data.tokens.base import Tokenizer, Tokens, WrappingTokenizer
from engine.data.tokens.bpe import BpeTokenizer
from engine.data.tokens.chat_template import LiteralEncoder, with_default_system
from engine.errors import UserError
from engine.text import ARROW, first_few, near_miss, shortened

CATEGORIES_NAMED = 12  # how many categories an error message lists
# These chat templates reproduce PairTokenizer's format for other programs.
CATEGORY_TEMPLATE = "{{ bos_token }}<{{ messages[-1]['content'] | trim }}>"
PAIR_TEMPLATE = """\
{{- bos_token -}}
{%- for message in messages -%}
    {%- if message['role'] == 'system' -%}
        {{- message['content'] + '\\n' -}}
    {%- elif loop.index0 < first_kept -%}
    {%- elif message['role'] == 'assistant' -%}
        {{- '<answer>' + message['content'] + eos_token -}}
    {%- else -%}
        {{- message['content'] | trim -}}
    {%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt -%}<answer>{%- endif -%}"""
# A model that was trained on single pairs is shown only the last prompt, and its answer if there is one.
LAST_PAIR = "messages | length - (1 if add_generation_prompt else 2)"


@dataclass(frozen=True)
class Pairs:
    stream: Tokens  # the tokens of all the pairs, end to end
    is_answer: NDArray[np.bool_]  # for each token. The boundary that ends an answer is part of it.
    firsts: NDArray[np.int64]  # the position of each pair's first token
    lasts: NDArray[np.int64]  # the position of each pair's last token

    @classmethod
    def single(cls, stream: Tokens, is_answer: NDArray[np.bool_]) -> "Pairs":
        return cls(stream, is_answer, np.array([0]), np.array([len(stream) - 1]))

    @classmethod
    def joined(cls, singles: Sequence["Pairs"]) -> "Pairs":
        edges = np.cumsum([0, *(len(each.stream) for each in singles)])
        stream = np.concatenate([np.zeros(0, np.int32), *(each.stream for each in singles)])
        is_answer = np.concatenate([np.zeros(0, bool), *(each.is_answer for each in singles)])
        return cls(stream, is_answer, edges[:-1], edges[1:] - 1)

    def each(self) -> list["Pairs"]:
        """Separate the pairs. A boundary that two pairs share is a target only in the first of them."""
        spans = (slice(first, last + 1) for first, last in zip(self.firsts, self.lasts, strict=True))
        return [Pairs.single(self.stream[span], np.r_[False, self.is_answer[span][1:]]) for span in spans]

    def first(self, targets: int) -> "Pairs":
        """Return the fewest leading pairs whose answers have at least `targets` tokens in all."""
        count = int(np.searchsorted(self.is_answer.cumsum()[self.lasts], targets)) + 1
        end = self.lasts[:count][-1] + 1
        return Pairs(self.stream[:end], self.is_answer[:end], self.firsts[:count], self.lasts[:count])


class AnsweringTokenizer(WrappingTokenizer):
    """The tokenizer of a model that reads a prompt and writes an answer."""

    remembers = True  # whether the model is shown the earlier turns of a conversation

    def __init__(self, inner: Tokenizer, prompts: Sequence[str], system: str = "") -> None:
        super().__init__(inner)
        self.prompts, self.system = prompts, system  # prompts to suggest, and the default system message
        self.start, self.boundary = inner.start, inner.boundary
        self._earlier: Sequence[Turn] = ()

    @abstractmethod
    def encode_pairs(self, dialogues: Sequence[Dialogue]) -> Pairs: ...

    @abstractmethod
    def _encode_request(self, turns: Sequence[Turn], start: str) -> list[int]:
        """Encode the turns, then the tokens that start an answer, then `start`, the answer's first text."""

    def state(self) -> dict[str, Any]:
        return {"inner": self.inner.state(), "prompts": list(self.prompts), "system": self.system}

    def opening(self, prompt: str, start: str = "") -> list[int]:
        return self._encode_request(self._turns_ending_with(prompt), start)

    def typed(self, text: str) -> list[int]:
        prompt, _, start = text.partition(ARROW) if ARROW in text else (text.removesuffix(" ->"), "", "")
        return self.opening(prompt or self.prompts[0], start)

    def pair(self, prompt: str, answer: str) -> Dialogue:
        """Build a dialogue from a prompt and an answer, with the system message that `opening` would use."""
        return Dialogue((*self._turns_ending_with(prompt), Turn("assistant", answer)))

    def after(self, earlier: Sequence[Turn], system: str = "") -> Self:
        """Return a copy that puts the `earlier` turns, and `system` if given, before every prompt."""
        continued = copy(self)
        continued._earlier, continued.system = earlier, system or self.system
        return continued

    def _turns_ending_with(self, prompt: str) -> list[Turn]:
        system = [Turn("system", self.system)] if self.system else []
        return [*system, *self._earlier, Turn("user", prompt)]


class PairTokenizer(AnsweringTokenizer):
    """Adds an <answer> token after the prompt. If the prompts are categories, each is one token instead."""

    def __init__(
        self,
        inner: Tokenizer,
        prompts: Sequence[str],
        are_categories: bool,
        system: str = "",
        remembers: bool = False,
    ) -> None:
        super().__init__(inner, prompts, system)
        self.remembers = remembers
        self.categories = prompts if are_categories else ()  # a fixed set of prompts, such as languages
        self.added = {name: len(inner) + n for n, name in enumerate(self.categories or [JOINT])}
        self._literal = LiteralEncoder(inner) if isinstance(inner, BpeTokenizer) else None

    @classmethod
    def of(cls, inner: Tokenizer, corpus: PairCorpus) -> "PairTokenizer":
        if corpus.categories:
            return cls(inner, list(corpus.categories), are_categories=True)
        train, val = corpus.dialogues["train"], corpus.dialogues["val"]
        remembers = any(turn.role == "assistant" for each in train for turn in each.turns[:-1])
        return cls(inner, example_prompts(val), False, usual_system(train), remembers)

    def __len__(self) -> int:
        return len(self.inner) + len(self.added)

    def encode(self, text: str) -> Tokens:
        tokens = self.inner.encode(text)
        if self._literal and self.boundary in tokens:
            return np.array(self._literal.encode(self._literal.escaped(text)).ids, np.int32)
        return tokens

    def decode(self, ids: Sequence[int]) -> str:
        return self.inner.decode([token for token in ids if token < len(self.inner)])

    def label(self, token: int) -> str:
        if token < len(self.inner):
            return self.inner.label(token)
        return f"<{self.categories[token - len(self.inner)]}>" if self.categories else "<answer>"

    def state(self) -> dict[str, Any]:
        switches = {"are_categories": bool(self.categories), "remembers": self.remembers}
        return {"type": "pairs", **super().state(), **switches}

    @property
    def chat_template(self) -> str:
        if self.categories:
            return CATEGORY_TEMPLATE
        first_kept = f"{{%- set first_kept = {0 if self.remembers else LAST_PAIR} -%}}\n"
        return with_default_system(first_kept + PAIR_TEMPLATE, self.system)

    def opening(self, prompt: str, start: str = "") -> list[int]:
        return super().opening(prompt.strip(), start)

    def _encode_request(self, turns: Sequence[Turn], start: str) -> list[int]:
        *earlier, (prompt, _) = exchanges([*turns, Turn("assistant", "")])
        tokens = [self.start]
        for asked, answer in earlier:
            tokens += [*self._encode_prompt(asked), *self.encode(answer.text).tolist(), self.start]
        return [*tokens, *self._encode_prompt(prompt), *self.encode(start).tolist()]

    def _encode_prompt(self, prompt: str) -> list[int]:
        return [*([] if self.categories else self.encode(prompt).tolist()), self._answer_token(prompt)]

    def encode_pairs(self, dialogues: Sequence[Dialogue]) -> Pairs:
        """Encode all texts with boundaries between them, then turn each prompt's end into an answer token."""
        if any(dialogue.uses_tools for dialogue in dialogues):
            raise UserError("It uses tools, which needs a base whose chat template takes them.")
        texts: list[str] = []
        # The first boundary belongs to no text. Each later one belongs to the text that it ends.
        answer_tokens, is_target, ends = [], [False], [0]
        for dialogue in dialogues:
            for prompt, answer in dialogue.exchanges():
                texts += ("" if self.categories else prompt, answer.text_with_reasoning)
                is_target += (False, answer.is_target)
                answer_tokens.append(self._answer_token(prompt))
            ends.append(len(texts))
        stream = self._encode_items(texts).astype(np.int32)
        is_edge = stream == self.boundary
        edges = np.flatnonzero(is_edge)
        stream[edges[1::2]] = answer_tokens
        bounds = edges[ends]
        return Pairs(stream, np.array(is_target)[np.cumsum(is_edge) - is_edge], bounds[:-1], bounds[1:])

    def _encode_items(self, texts: Sequence[str]) -> Tokens:
        stream = self.inner.encode_items(texts)
        if np.count_nonzero(stream == self.boundary) == len(texts) + 1:
            return stream
        if not self._literal:
            raise UserError("It holds the token that ends a pair. Set data.special_tokens = false.")
        return self.encode_items(texts)

    def _answer_token(self, prompt: str) -> int:
        """Return the token that starts the answer: <answer>, or the token of the prompt's category."""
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
