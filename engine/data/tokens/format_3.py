"""Conversations as release 0.2.0 turned them into tokens, for the runs that it made."""

import re
from typing import Any, Self

from engine.data.dialogue import example_prompts
from engine.data.pairs import PairCorpus
from engine.data.tokens.base import Tokenizer
from engine.data.tokens.chat import ChatTokenizer
from engine.data.tokens.chat_template import ChatTemplate

GENERATION_TAG = re.compile(r"\{%(-?)\s*(?:end)?generation\s*(-?)%\}")


class Format3ChatTokenizer(ChatTokenizer):
    """Text that spells a special token is that token, and the template has neither a date nor `tools`."""

    @classmethod
    def of(cls, inner: Tokenizer, corpus: PairCorpus) -> Self:
        return cls(inner, example_prompts(corpus.dialogues["val"]))

    def state(self) -> dict[str, Any]:
        return {"type": "chat", "inner": self.inner.state(), "prompts": list(self.prompts)}

    def _escaped(self, value: Any) -> Any:
        return value

    def _compiled_template(self) -> ChatTemplate:
        conventions = self._pieces.conventions
        # Made into comments, these tags end any comment that mentions them, whose rest is then written out.
        source = GENERATION_TAG.sub(r"{#\1 \2#}", conventions.chat_template)
        return ChatTemplate(source, {"bos_token": conventions.bos_token, "eos_token": conventions.eos_token})
