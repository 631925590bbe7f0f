"""Tokenizes conversations with the chat template of the base, the pretrained model that is fine-tuned."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import date
from os.path import commonprefix
from typing import Any, Self

import numpy as np

from engine.data.dialogue import Dialogue, Turn, example_prompts, usual_system
from engine.data.pairs import PairCorpus
from engine.data.tokens.answering import AnsweringTokenizer, Pairs
from engine.data.tokens.base import Tokenizer
from engine.data.tokens.bpe import BpeTokenizer
from engine.data.tokens.chat_template import ChatTemplate, LiteralEncoder, Messages, with_default_system
from engine.errors import UserError

PROBE = "Xyzzy7q"  # No data holds this word, so it shows where the template puts a message's text.
QUESTION = {"role": "user", "content": "How are you?"}  # the user's turn in test renderings
NEEDS_TOOLS = "the base's chat template does not take. Choose a base whose template does, such as Qwen 3."


def can_chat(tokenizer: Tokenizer) -> bool:
    return isinstance(plain := tokenizer.plain, BpeTokenizer) and bool(plain.conventions.chat_template)


class ChatTokenizer(AnsweringTokenizer):
    """Formats dialogues with a chat template. The boundary is the token that ends the template's answers.

    No token is added. Some templates write the date, so a run stores the `day` on which it began, and its
    tokens never change.
    """

    def __init__(self, inner: Tokenizer, prompts: Sequence[str], system: str = "", day: str = "") -> None:
        assert isinstance(inner, BpeTokenizer)
        super().__init__(inner, prompts, system)
        self.day = day or date.today().isoformat()
        self._bpe, self._literal = inner, LiteralEncoder(inner)
        self._template = self._compiled_template()
        text = self._template.render([QUESTION, {"role": "assistant", "content": PROBE}])
        after = inner.encode_marked_up(text.rpartition(PROBE)[2]).ids
        special = inner.special_ids
        self.boundary = next((token for token in after if token in special), None)
        if self.boundary is None or PROBE not in text:
            raise UserError("The model's chat template does not end an answer with a special token.")
        self._takes_reasoning = self._writes_probe({"reasoning_content": PROBE, "thinking": PROBE})

    @classmethod
    def of(cls, inner: Tokenizer, corpus: PairCorpus) -> Self:
        return cls(inner, example_prompts(corpus.dialogues["val"]), usual_system(corpus.dialogues["train"]))

    def __len__(self) -> int:
        return len(self.inner)

    @property
    def begins_with_start(self) -> bool:
        return False  # The template writes any start token itself.

    @property
    def chat_template(self) -> str:
        return with_default_system(self._bpe.conventions.chat_template, self.system)

    def for_export(self) -> Tokenizer:
        return self.adapted([], bounded=False)  # The chat template adds the rest.

    def decode(self, ids: Sequence[int]) -> str:
        return self.inner.decode([token for token in ids if token != self.boundary])

    def label(self, token: int) -> str:
        return self.inner.label(token)

    def state(self) -> dict[str, Any]:
        return {"type": "chat", **super().state(), "day": self.day}

    def encode_pairs(self, dialogues: Sequence[Dialogue]) -> Pairs:
        return Pairs.joined([self._encode(dialogue) for dialogue in dialogues])

    def _encode_request(self, turns: Sequence[Turn], start: str) -> list[int]:
        text = self._template.render(self._escaped(list(map(self._message, turns))), asks=True)
        return list(self._literal.encode(text + self._escaped(start)).ids)

    def _encode(self, dialogue: Dialogue) -> Pairs:
        """Encode one dialogue. Each answer runs from after the generation prompt to the next boundary."""
        self._require_tool_support(dialogue)
        messages, tools = self._escaped([list(map(self._message, dialogue.turns)), dialogue.tools])
        text = self._template.render(messages, tools)
        encoding = self._literal.encode(text)
        tokens, ends = np.array(encoding.ids, np.int32), np.array([end for _, end in encoding.offsets])
        is_answer, last = np.zeros(len(tokens), bool), 0
        # No generation prompt precedes the very first turn, so a greeting there is not a target.
        for number in (n for n, turn in enumerate(dialogue.turns) if n and turn.is_target):
            start, limit = self._answer_span(text, messages, tools, number)
            first, stop = np.searchsorted(ends, [start, limit], side="right")
            closing = np.flatnonzero(tokens[first:stop] == self.boundary)
            if not (first and len(closing)):
                raise UserError("The model's chat template does not end one of its answers like the others.")
            last = int(first + closing[0])
            is_answer[first : last + 1] = True
        return Pairs.single(tokens[: last + 1], is_answer[: last + 1])

    def _answer_span(self, text: str, messages: Messages, tools: Messages, number: int) -> tuple[int, int]:
        """Return the offsets in `text` at which the answer `messages[number]` and the next message start."""

        def around(at: int, shown: Messages, asks: bool = False) -> tuple[str, str]:
            """Return the text that the template writes before and after the content of message `at`."""
            probing = [*shown[:at], shown[at] | {"content": PROBE}, *shown[at + 1 :]]
            before, found, after = self._template.render(probing, tools, asks=asks).partition(PROBE)
            if not found:
                raise UserError(f"The model's chat template leaves out its {shown[at]['role']} turn.")
            return before, after

        limit = len(around(number + 1, messages)[0]) if number + 1 < len(messages) else len(text)
        if text.startswith(asking := self._template.render(messages[:number], tools, asks=True)):
            return len(asking), limit
        # Templates such as Qwen 3's write a turn differently once another follows it. What comes after the
        # previous message still starts with the generation prompt.
        call, rest = around(number - 1, messages[:number], asks=True)[1], around(number - 1, messages)[1]
        if not text.endswith(rest):
            raise UserError("The model's chat template rewrites its turns, so the answers cannot be found.")
        return len(text) - len(rest) + len(commonprefix([call, rest])), limit  # noqa: RUF071 (not paths)

    def _message(self, turn: Turn) -> dict[str, Any]:
        message = {"role": turn.role, "content": turn.text, **turn.tool_fields}
        if turn.reasoning and self._takes_reasoning:
            return message | {"reasoning_content": turn.reasoning, "thinking": turn.reasoning}
        return message | {"content": turn.text_with_reasoning}

    def _escaped(self, value: Any) -> Any:
        """Escape every text in `value`, so that only the template itself can write special tokens."""
        return json.loads(self._literal.escaped(json.dumps(value, ensure_ascii=False)))

    def _compiled_template(self) -> ChatTemplate:
        """Compile the template with the variables that transformers gives to every template."""
        today, conventions = date.fromisoformat(self.day), self._bpe.conventions
        given = {"tools": None, "documents": None, "strftime_now": lambda form: today.strftime(form)}
        return ChatTemplate(conventions.chat_template, asdict(conventions) | given)

    def _require_tool_support(self, dialogue: Dialogue) -> None:
        """Refuse a dialogue with tools if the template would silently leave them out."""
        call = {"id": "abcdefghi", "type": "function", "function": {"name": PROBE, "arguments": {}}}
        has_calls = any("tool_calls" in turn.tool_fields for turn in dialogue.turns)
        if has_calls and not self._writes_probe({"tool_calls": [call]}):
            raise UserError(f"It has tool_calls, which {NEEDS_TOOLS}")
        schema = {"name": PROBE, "description": "", "parameters": {"type": "object", "properties": {}}}
        if dialogue.tools and not self._writes_probe({}, [{"type": "function", "function": schema}]):
            raise UserError(f"It has a list of tools, which {NEEDS_TOOLS}")

    def _writes_probe(self, fields: dict[str, Any], tools: Messages | None = None) -> bool:
        """Whether the template's output contains PROBE, given an answer with these fields and these tools."""
        with suppress(UserError):
            answer = {"role": "assistant", "content": ""} | fields
            return PROBE in self._template.render([QUESTION, answer], tools)
        return False
