"""Byte-pair encoding (BPE). Its subwords are learned from the train split, or come with a published model."""

import re
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tokenizers

from engine.data.tokens.base import Tokenizer, Tokens

END_OF_TEXT = "<|endoftext|>"
# GPT-1 has no end-of-text token. Its line-end token serves as one, since its tokenizer never produces that.
BOUNDARIES = (END_OF_TEXT, "\n</w>")
CHUNK = 100_000  # characters encoded at once, since the library needs about 100 bytes for each token
# Byte-level BPE writes a printable byte as itself, and the others, in order, as the characters from 256 on.
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
UNPRINTABLE = [byte for byte in range(256) if byte not in PRINTABLE]
BYTES = {chr(byte): byte for byte in PRINTABLE} | {chr(256 + n): byte for n, byte in enumerate(UNPRINTABLE)}


@dataclass(frozen=True)
class Conventions:
    """The special tokens and the chat template that a published model was trained with."""

    bos_token: str = ""
    eos_token: str = ""
    chat_template: str = ""
    pad_token: str = ""


class BpeTokenizer(Tokenizer):
    def __init__(
        self,
        definition: str,
        bounded: bool,
        special_tokens: bool = True,
        conventions: Conventions | None = None,
    ) -> None:
        """`definition` is a tokenizer.json's text. `bounded` puts a boundary token around each example."""
        self.definition = definition
        self.special_tokens = special_tokens  # whether <|endoftext|> and the like in a text are one token
        self.conventions = conventions or Conventions()
        self._bpe = bpe = tokenizers.Tokenizer.from_str(definition)
        bpe.no_padding()
        bpe.no_truncation()
        # Llama starts every text with its BOS token, which then serves as the boundary.
        bos = self.conventions.bos_token
        self._adds_bos = bool(bos) and bpe.encode("").tokens[:1] == [bos]
        boundaries = [*BOUNDARIES, self.conventions.eos_token]
        if self._adds_bos:
            boundaries.insert(0, bos)
        if all(bpe.token_to_id(name) is None for name in boundaries):
            bpe.add_special_tokens([END_OF_TEXT])
        bpe.encode_special_tokens = not special_tokens  # True makes the library treat them as plain text.
        self.start = next(token for token in map(bpe.token_to_id, boundaries) if token is not None)
        self.boundary = self.start if bounded else None
        self.unknown = bpe.token_to_id(getattr(bpe.model, "unk_token", None) or "")
        self._size: int = bpe.get_vocab_size()

    @classmethod
    def fit(
        cls, texts: Sequence[str], bounded: bool, vocab_size: int, special_tokens: bool = True
    ) -> "BpeTokenizer":
        """Learn the merges from `texts`. The vocabulary starts with all 256 bytes, so no text is unknown."""
        bpe = tokenizers.Tokenizer(tokenizers.models.BPE())
        bpe.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        bpe.decoder = tokenizers.decoders.ByteLevel()
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=vocab_size,
            min_frequency=2,
            special_tokens=[END_OF_TEXT],
            initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        if special_tokens:
            texts = [part for text in texts for part in text.split(END_OF_TEXT)]
        bpe.train_from_iterator((chunk for text in texts for chunk in _chunks(text)), trainer)
        return cls(bpe.to_str(), bounded, special_tokens)

    def __len__(self) -> int:
        return self._size

    def encode(self, text: str) -> Tokens:
        tokens = array("i")
        # The text is split here, not by the library, since a model such as GPT-1 has another end token.
        for number, part in enumerate(text.split(END_OF_TEXT) if self.special_tokens else [text]):
            if number:
                tokens.append(self.start)
            for chunk in _chunks(part):
                tokens.extend(self._bpe.encode(chunk, add_special_tokens=False).ids)
        return np.array(tokens, np.int32)

    @property
    def begins_with_start(self) -> bool:
        return self._adds_bos or super().begins_with_start

    @property
    def chat_template(self) -> str:
        return self.conventions.chat_template

    def encode_marked_up(self, text: str) -> tokenizers.Encoding:
        """Encode text in which special tokens count as such. The result has each token's offsets too."""
        self._bpe.encode_special_tokens = False
        try:
            return self._bpe.encode(text.encode(errors="replace").decode(), add_special_tokens=False)
        finally:
            self._bpe.encode_special_tokens = not self.special_tokens

    def spelling(self, token: int) -> str:
        """Return the token as tokenizer.json writes it, such as "Ġthe" for " the"."""
        return self._bpe.id_to_token(token) or ""

    def token_spelt(self, spelling: str) -> int | None:
        token: int | None = self._bpe.token_to_id(spelling)
        return token

    @property
    def end(self) -> int:
        """The end-of-sequence token, which the model generates when a text is complete."""
        named = self.token_spelt(self.conventions.eos_token)
        return self.start if named is None else named

    @property
    def added_ids(self) -> set[int]:
        """The tokens that are matched in a text before BPE is applied, such as <think>."""
        return set(self._bpe.get_added_tokens_decoder())

    @property
    def special_ids(self) -> set[int]:
        return {token for token, added in self._bpe.get_added_tokens_decoder().items() if added.special}

    def completions(self, tokens: Sequence[int]) -> list[int]:
        start = "".join(map(self.spelling, tokens))
        first = bisect_left(self._sorted_vocabulary, (start,))
        stop = bisect_left(self._sorted_vocabulary, (start + "\U0010ffff",))
        return [token for _, token in self._sorted_vocabulary[first:stop]]

    @cached_property
    def _sorted_vocabulary(self) -> list[tuple[str, int]]:
        """The spellings and ids of all tokens, except special ones and raw bytes such as <0x0A>."""
        special = self.special_ids
        return sorted(
            (spelling, token)
            for spelling, token in self._bpe.get_vocab().items()
            if token not in special and not re.fullmatch(r"<0x\w\w>", spelling)
        )

    def decode(self, ids: Sequence[int]) -> str:
        kept = [int(token) for token in ids if token != self.boundary]
        return str(self._bpe.decode(kept, skip_special_tokens=False))

    def label(self, token: int) -> str:
        if token == self.boundary:
            return "<end>"
        text = self.decode([token])
        spelling = self.spelling(token)
        if "\ufffd" not in text or not set(spelling) <= BYTES.keys():
            return text
        # A token may hold only some of a character's bytes, which are then shown as \xe2.
        return bytes(BYTES[character] for character in spelling).decode(errors="backslashreplace")

    def adapted(self, texts: Sequence[str], bounded: bool) -> "BpeTokenizer":
        if bounded == (self.boundary is not None):
            return self
        return BpeTokenizer(self.definition, bounded, self.special_tokens, self.conventions)

    def state(self) -> dict[str, Any]:
        switches = {"bounded": self.boundary is not None, "special_tokens": self.special_tokens}
        conventions = asdict(self.conventions)
        return {"type": "bpe", "definition": self.definition, **switches, "conventions": conventions}


def _chunks(text: str) -> Iterator[str]:
    """Yield the text in chunks. They are cut before a space, since no token continues across one."""
    start = 0
    while start < len(text):
        space = text.find(" ", start + CHUNK, start + 2 * CHUNK)
        stop = space if space > 0 else start + 2 * CHUNK
        # A command line can hold lone surrogates, which the library refuses.
        yield text[start:stop].encode(errors="replace").decode()
        start = stop
