"""Byte-pair encoding: pieces of words, learned from the training split or brought by a hub model."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tokenizers

from engine.data.tokenizers import Tokenizer, Tokens

END_OF_TEXT = "<|endoftext|>"
# GPT-1 has no end-of-text token, but its tokenizer never produces its line end.
BOUNDARIES = (END_OF_TEXT, "\n</w>")
CHUNK = 100_000  # characters; the library keeps about a hundred bytes for each token it returns


class PieceTokenizer(Tokenizer):
    def __init__(self, definition: str, bounded: bool) -> None:
        """`definition` is the text of a tokenizer.json."""
        self.definition = definition
        self._pieces = pieces = tokenizers.Tokenizer.from_str(definition)
        pieces.no_padding()
        pieces.no_truncation()
        if all(pieces.token_to_id(name) is None for name in BOUNDARIES):
            pieces.add_special_tokens([END_OF_TEXT])
        pieces.encode_special_tokens = True  # a text that spells one out is only text
        self.start = next(token for token in map(pieces.token_to_id, BOUNDARIES) if token is not None)
        self.boundary = self.start if bounded else None
        self._size: int = pieces.get_vocab_size()

    @classmethod
    def fit(cls, texts: Sequence[str], bounded: bool, vocab_size: int) -> "PieceTokenizer":
        """Starts from the 256 bytes, so no text is ever unknown."""
        pieces = tokenizers.Tokenizer(tokenizers.models.BPE())
        pieces.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        pieces.decoder = tokenizers.decoders.ByteLevel()
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=vocab_size,
            min_frequency=2,
            special_tokens=[END_OF_TEXT],
            initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        pieces.train_from_iterator((chunk for text in texts for chunk in _chunks(text)), trainer)
        return cls(pieces.to_str(), bounded)

    def __len__(self) -> int:
        return self._size

    def encode(self, text: str) -> Tokens:
        parts = (self._pieces.encode(chunk, add_special_tokens=False).ids for chunk in _chunks(text))
        return np.fromiter((token for part in parts for token in part), np.int32)

    def decode(self, ids: Sequence[int]) -> str:
        kept = [int(token) for token in ids if token != self.boundary]
        return str(self._pieces.decode(kept, skip_special_tokens=False))

    def label(self, token: int) -> str:
        if token == self.boundary:
            return "<end>"
        text = self.decode([token])
        # A piece may be only some of a character's bytes.
        return str(self._pieces.id_to_token(token)) if "\ufffd" in text else text

    def adapted(self, texts: Sequence[str], bounded: bool) -> "PieceTokenizer":
        return self if bounded == (self.boundary is not None) else PieceTokenizer(self.definition, bounded)

    def state(self) -> dict[str, Any]:
        return {"type": "bpe", "definition": self.definition, "bounded": self.boundary is not None}


def _chunks(text: str) -> Iterator[str]:
    """Cut before a space where there is one, since a piece may start with one but never spans it."""
    start = 0
    while start < len(text):
        space = text.find(" ", start + CHUNK, start + 2 * CHUNK)
        stop = space if space > 0 else start + 2 * CHUNK
        # A command line can hold lone surrogates, which the library refuses.
        yield text[start:stop].encode(errors="replace").decode()
        start = stop
