"""Keeps text as text when it spells a special token, as an answer that mentions <|im_end|> does."""

import json
import re
from functools import cached_property

import tokenizers

from engine.data.tokens.bpe import BpeTokenizer

ESCAPE = "\ufeff"  # a byte-order mark, which is removed from all data as it is read


class LiteralEncoder:
    """The library finds special tokens first, and normalizes the text between them afterwards.

    So a spelling with ESCAPE inside it is not found, and a normalizer can then take ESCAPE out again.
    """

    def __init__(self, pieces: BpeTokenizer) -> None:
        self._pieces = pieces
        spellings = "|".join(re.escape(pieces.spelling(token)) for token in sorted(pieces.special_ids))
        self._special = re.compile(f"(?={spellings}).", re.DOTALL) if spellings else None

    def escaped(self, text: str) -> str:
        return self._special.sub(rf"\g<0>{ESCAPE}", text) if self._special else text

    def encode(self, text: str) -> tokenizers.Encoding:
        """Special tokens are read as such, apart from those that were escaped."""
        if ESCAPE not in text:
            return self._pieces.encode_marked_up(text)
        return self._unescaping.encode(text.encode(errors="replace").decode(), add_special_tokens=False)

    @cached_property
    def _unescaping(self) -> tokenizers.Tokenizer:
        definition = json.loads(self._pieces.definition) | {"padding": None, "truncation": None}
        unescape = {"type": "Replace", "pattern": {"String": ESCAPE}, "content": ""}
        steps = [unescape, *filter(None, [definition.get("normalizer")])]
        definition["normalizer"] = {"type": "Sequence", "normalizers": steps}
        for token in definition["added_tokens"]:
            token["normalized"] &= not token["special"]
        return tokenizers.Tokenizer.from_str(json.dumps(definition))
