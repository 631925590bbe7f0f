"""Refusing data that a vocabulary cannot spell. Its loss would look excellent, and mean nothing."""

from collections.abc import Mapping

import numpy as np

from engine.config import Config
from engine.data.tokenizers import Tokenizer, Tokens
from engine.errors import UserError

SAMPLE = 1_000_000


def require_known_words(config: Config, tokenizer: Tokenizer, streams: Mapping[str, Tokens]) -> None:
    share = max(unknown_share(tokenizer, stream[:SAMPLE]) for stream in streams.values())
    if tokenizer.unknown is not None and share > config.data.max_unknown:
        if config.uses("data.tokenizer"):
            advice = 'Set data.tokenizer = "char" or "bpe", or lower data.min_count.'
        else:
            advice = "Choose a base that reads any text, such as hf:distilbert/distilgpt2."
        raise UserError(
            f"{share:.0%} of the words would be {tokenizer.label(tokenizer.unknown)}, so there is little to "
            f"learn. {advice} To go on all the same, raise data.max_unknown."
        )


def unknown_share(tokenizer: Tokenizer, stream: Tokens) -> float:
    """Among words: punctuation and line ends are always known, and would hide it."""
    if tokenizer.unknown is None or not (unknown := int((stream == tokenizer.unknown).sum())):
        return 0.0
    tokens, counts = np.unique(stream, return_counts=True)
    known = sum(
        count
        for token, count in zip(tokens.tolist(), counts.tolist(), strict=True)
        if tokenizer.label(token).strip()[:1].isalnum()
    )
    return float(unknown / (unknown + known))
