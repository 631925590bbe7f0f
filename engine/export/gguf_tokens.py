"""A tokenizer as llama.cpp holds one: pieces spelt in bytes, and the merges that build them."""

import json
from dataclasses import dataclass
from typing import Any

from engine.data.tokens.base import Tokenizer
from engine.data.tokens.bpe import BYTES, END_OF_TEXT, BpeTokenizer
from engine.data.tokens.characters import CharTokenizer
from engine.errors import UserError

SPELLINGS = {byte: character for character, byte in BYTES.items()}
LLAMA_3_WORDS = r"\p{N}{1,3}"  # the part of its pattern that no other has


@dataclass(frozen=True)
class Pieces:
    tokens: list[str]  # one more than the model has, if it has none that ends a text
    merges: list[str]
    special: set[int]
    added: set[int]  # found in a text as they are, and never built by merges
    splitter: str  # llama.cpp's name for the rule that cuts text into words first
    end: int


def pieces_of(tokenizer: Tokenizer) -> Pieces:
    plain, end = tokenizer.plain, tokenizer.boundary
    if isinstance(plain, BpeTokenizer):
        tokens, merges, splitter = _learned(plain)
        special, added, end = plain.special_ids, plain.added_ids, plain.end if end is None else end
    elif isinstance(plain, CharTokenizer):
        tokens, merges, splitter = *_characters(plain), "gpt-2"
        special, added = set(), set()
    else:
        raise UserError(
            'llama.cpp has no tokenizer like data.tokenizer = "word". Train with "char" or "bpe".'
        )
    marks = range(len(plain), len(tokenizer))
    tokens += map(tokenizer.label, marks)
    if end is None:  # llama.cpp would take an ordinary token for it
        tokens, end = [*tokens, END_OF_TEXT], len(tokens)
    # It refuses a file without merges, so one is made up that never applies.
    return Pieces(tokens, merges or ["Ā Ā"], {*special, *marks, end}, added, splitter, end)


def _characters(tokenizer: CharTokenizer) -> tuple[list[str], list[str]]:
    """A character of several bytes is merged from them, a byte at a time."""
    tokens, merges = [], dict[str, int]()
    for token in range(len(tokenizer)):
        spelt = "".join(SPELLINGS[byte] for byte in tokenizer.decode([token]).encode())
        tokens.append(spelt or END_OF_TEXT)
        merges |= {f"{spelt[:n]} {spelt[n]}": n for n in range(1, len(spelt))}
    return tokens, sorted(merges, key=merges.__getitem__)


def _learned(tokenizer: BpeTokenizer) -> tuple[list[str], list[str], str]:
    definition = json.loads(tokenizer.definition)
    splitter = _splitter(definition.get("pre_tokenizer") or {})
    if splitter is None or (definition.get("normalizer") or {"type": "NFC"})["type"] != "NFC":
        raise UserError(
            "The base's tokenizer is not of a kind that we can write for llama.cpp: byte-level pieces. "
            "Export the run without --format, for transformers."
        )
    merges = [each if isinstance(each, str) else " ".join(each) for each in definition["model"]["merges"]]
    return list(map(tokenizer.spelling, range(len(tokenizer)))), merges, splitter


def _splitter(rule: dict[str, Any]) -> str | None:
    match rule.get("pretokenizers", [rule]):
        case [{"type": "ByteLevel", "add_prefix_space": False}]:
            return "gpt-2"
        case [
            {"type": "Digits", "individual_digits": True},
            {"type": "ByteLevel", "add_prefix_space": False},
        ]:
            return "smollm"
        case [{"type": "Split", "pattern": {"Regex": str(words)}}, {"type": "ByteLevel"}] if (
            LLAMA_3_WORDS in words
        ):
            return "llama-bpe"
    return None
