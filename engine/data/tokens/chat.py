"""Conversations as tokens, in the form that the base's own chat template gives them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.data.pairs import JOINT
from engine.data.tokens.answering import AnsweringTokenizer, Pairs
from engine.data.tokens.base import Tokenizer
from engine.data.tokens.bpe import BpeTokenizer
from engine.data.tokens.chat_template import ChatTemplate, Messages
from engine.errors import UserError

PROBE = "Fine."  # an answer, after which the template shows how it ends one


def can_chat(tokenizer: Tokenizer) -> bool:
    return isinstance(plain := tokenizer.plain, BpeTokenizer) and bool(plain.conventions.chat_template)


def messages_of(turns: str, *, asks: bool) -> Messages:
    """JOINT parts the turns. They end with the user's if it `asks`, and may start with a system's."""
    texts = turns.split(JOINT)
    roles = ["system"] * ((len(texts) + asks) % 2) + ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


class ChatTokenizer(AnsweringTokenizer):
    """It adds no token. The boundary is the one with which the template ends an answer."""

    def __init__(self, inner: Tokenizer, prompts: Sequence[str]) -> None:
        assert isinstance(inner, BpeTokenizer)
        super().__init__(inner, prompts)
        self._pieces, self._template = inner, ChatTemplate(inner.conventions)
        text = self._template.render(messages_of(f"How are you?{JOINT}{PROBE}", asks=False), asks=False)
        after = inner.encode_marked_up(text.rpartition(PROBE)[2]).ids
        self.boundary = next((token for token in after if token in inner.special_ids), None)
        if self.boundary is None or PROBE not in text:
            raise UserError("The model's chat template does not end an answer with a special token.")

    def __len__(self) -> int:
        return len(self.inner)

    @property
    def begins_with_start(self) -> bool:
        return False  # the template writes what it needs

    def decode(self, ids: Sequence[int]) -> str:
        return self.inner.decode([token for token in ids if token != self.boundary])

    def label(self, token: int) -> str:
        return self.inner.label(token)

    def state(self) -> dict[str, Any]:
        return {"type": "chat", "inner": self.inner.state(), "prompts": list(self.prompts)}

    def opening(self, prompt: str, start: str = "") -> list[int]:
        text = self._template.render(messages_of(prompt, asks=True), asks=True)
        return list(self._pieces.encode_marked_up(text + start).ids)

    def encode_pairs(self, pairs: Sequence[str]) -> Pairs:
        return Pairs.joined([self._encode(messages_of(pair, asks=False)) for pair in pairs])

    def _encode(self, messages: Messages) -> Pairs:
        """An answer starts where the template would ask for it, and runs to the next boundary."""
        text = self._template.render(messages, asks=False)
        encoding = self._pieces.encode_marked_up(text)
        tokens, ends = np.array(encoding.ids, np.int32), np.array([end for _, end in encoding.offsets])
        is_answer, last = np.zeros(len(tokens), bool), 0
        for number in (n for n, message in enumerate(messages) if message["role"] == "assistant"):
            asking = self._template.render(messages[:number], asks=True)
            first = int(np.searchsorted(ends, len(asking), side="right"))
            closing = np.flatnonzero(tokens[first:] == self.boundary)
            if not (text.startswith(asking) and len(closing) and first):
                raise UserError(
                    "The model's chat template rewrites earlier turns, so its answers cannot be found."
                )
            last = first + int(closing[0])
            is_answer[first : last + 1] = True
        return Pairs.single(tokens[: last + 1], is_answer[: last + 1])
