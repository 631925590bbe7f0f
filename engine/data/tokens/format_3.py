"""Conversations as release 0.2.0 turned them into tokens, for the runs that it made."""

from dataclasses import asdict
from typing import Any, Self

from engine.data.dialogue import example_prompts
from engine.data.pairs import PairCorpus
from engine.data.tokens.base import Tokenizer
from engine.data.tokens.chat import ChatTokenizer


class Format3ChatTokenizer(ChatTokenizer):
    """Text that spells a special token is that token, and the template has neither a date nor `tools`."""

    @classmethod
    def of(cls, inner: Tokenizer, corpus: PairCorpus) -> Self:
        return cls(inner, example_prompts(corpus.dialogues["val"]))

    def state(self) -> dict[str, Any]:
        return {"type": "chat", "inner": self.inner.state(), "prompts": list(self.prompts)}

    def _escaped(self, value: Any) -> Any:
        return value

    def _variables(self) -> dict[str, Any]:
        return asdict(self._pieces.conventions)
