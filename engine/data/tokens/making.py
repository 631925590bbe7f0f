"""Fits a tokenizer to the data, or restores one from a checkpoint."""

import re
from typing import Any, Self

from engine.config import DataSettings
from engine.data.dialogue import example_prompts
from engine.data.pairs import PairCorpus
from engine.data.tokens.answering import PairTokenizer
from engine.data.tokens.base import Tokenizer
from engine.data.tokens.bpe import BpeTokenizer, Conventions
from engine.data.tokens.characters import CharTokenizer
from engine.data.tokens.chat import ChatTokenizer
from engine.data.tokens.chat_template import ChatTemplate
from engine.data.tokens.marked import MarkedTokenizer
from engine.data.tokens.words import WordTokenizer

GENERATION_TAG = re.compile(r"\{%(-?)\s*(?:end)?generation\s*(-?)%\}")


class Format3ChatTokenizer(ChatTokenizer):
    """The chat tokenizer of release 0.2.0. It escapes no special tokens, and passes no date or `tools`."""

    @classmethod
    def of(cls, inner: Tokenizer, corpus: PairCorpus) -> Self:
        return cls(inner, example_prompts(corpus.dialogues["val"]))

    def state(self) -> dict[str, Any]:
        return {"type": "chat", "inner": self.inner.state(), "prompts": list(self.prompts)}

    def _escaped(self, value: Any) -> Any:
        return value

    def _compiled_template(self) -> ChatTemplate:
        conventions = self._bpe.conventions
        # 0.2.0 made {% generation %} tags into comments. Its runs rely on this ending an outer comment early.
        source = GENERATION_TAG.sub(r"{#\1 \2#}", conventions.chat_template)
        return ChatTemplate(source, {"bos_token": conventions.bos_token, "eos_token": conventions.eos_token})


def fit_tokenizer(settings: DataSettings, splits: dict[str, list[str]]) -> Tokenizer:
    bounded = settings.kind != "text"  # whether a boundary token separates the examples
    if settings.tokenizer == "word":
        return WordTokenizer.fit(splits["train"], bounded, settings.min_count, settings.special_tokens)
    if settings.tokenizer == "bpe":
        return BpeTokenizer.fit(splits["train"], bounded, settings.vocab_size, settings.special_tokens)
    # The alphabet comes from every split, so that any validation text can be scored.
    return CharTokenizer.fit(["".join(items) for items in splits.values()], bounded)


def restore_tokenizer(state: dict[str, Any]) -> Tokenizer:
    if state["type"] == "marked":
        return MarkedTokenizer(restore_tokenizer(state["inner"]))
    if state["type"] == "pairs":
        given = {name: value for name, value in state.items() if name not in ("type", "inner")}
        return PairTokenizer(restore_tokenizer(state["inner"]), **given)
    if state["type"] == "chat":
        inner = restore_tokenizer(state["inner"])
        if "day" not in state:
            return Format3ChatTokenizer(inner, state["prompts"])
        return ChatTokenizer(inner, state["prompts"], state["system"], state["day"])
    if state["type"] == "word":
        return WordTokenizer(state["words"], state["bounded"], state["special_tokens"])
    if state["type"] == "bpe":
        conventions = Conventions(**state.get("conventions", {}))
        return BpeTokenizer(state["definition"], state["bounded"], state["special_tokens"], conventions)
    return CharTokenizer(state["characters"], state["bounded"])
