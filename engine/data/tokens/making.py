"""A tokenizer from the data, or from what a checkpoint kept of one."""

from typing import Any

from engine.config import DataSettings
from engine.data.tokens.answering import PairTokenizer
from engine.data.tokens.base import Tokenizer
from engine.data.tokens.bpe import BpeTokenizer, Conventions
from engine.data.tokens.characters import CharTokenizer
from engine.data.tokens.chat import ChatTokenizer
from engine.data.tokens.format_3 import Format3ChatTokenizer
from engine.data.tokens.marked import MarkedTokenizer
from engine.data.tokens.words import WordTokenizer


def fit_tokenizer(settings: DataSettings, splits: dict[str, list[str]]) -> Tokenizer:
    bounded = settings.kind != "text"
    if settings.tokenizer == "word":
        return WordTokenizer.fit(splits["train"], bounded, settings.min_count, settings.special_tokens)
    if settings.tokenizer == "bpe":
        return BpeTokenizer.fit(splits["train"], bounded, settings.vocab_size, settings.special_tokens)
    # The alphabet comes from every split, so that any validation item can be scored.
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
