"""Converts any of our tokenizers to the format of the tokenizers library, keeping the same ids."""

from contextlib import suppress
from typing import Any

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors

from engine.data.tokens.base import Tokenizer
from engine.data.tokens.bpe import END_OF_TEXT, BpeTokenizer
from engine.data.tokens.chat import ChatTokenizer, can_chat
from engine.data.tokens.words import FIRST_WORDS, NEEDLESS_SPACE, RARE, WordTokenizer
from engine.errors import UserError


def library_tokenizer(ours: Tokenizer) -> tokenizers.Tokenizer:
    """Convert a tokenizer. If ours puts a start token before each text, the result does too."""
    ours = ours.for_export()
    if ours.plain is not ours:  # `plain` is the tokenizer without the special tokens that a task has added.
        theirs = library_tokenizer(ours.plain)
        theirs.add_special_tokens([ours.label(token) for token in range(len(ours.plain), len(ours))])
    elif isinstance(ours, BpeTokenizer):
        theirs = tokenizers.Tokenizer.from_str(ours.definition)
        theirs.no_padding()
        theirs.no_truncation()
        if theirs.id_to_token(ours.start) is None:
            theirs.add_special_tokens([END_OF_TEXT])
    else:
        theirs = _words(ours) if isinstance(ours, WordTokenizer) else _characters(ours)
    theirs.normalizer = theirs.normalizer or normalizers.NFC()
    if ours.begins_with_start:
        start = str(theirs.id_to_token(ours.start))
        theirs.add_special_tokens([start])
        # The template is split at white space, which the start token may contain, so it gets an alias.
        alias = {"id": "start", "ids": [ours.start], "tokens": [start]}
        theirs.post_processor = processors.TemplateProcessing("start $A", special_tokens=[alias])
    return theirs


def tokenizer_config(ours: Tokenizer, theirs: tokenizers.Tokenizer, context: int) -> dict[str, Any]:
    """Return a tokenizer_config.json that makes transformers use tokenizer.json unchanged."""
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": context,
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
    }
    if ours.chat_template:
        config["chat_template"] = ours.chat_template
    return config | {name: theirs.id_to_token(token) for name, token in named_tokens(ours).items()}


def named_tokens(ours: Tokenizer) -> dict[str, int]:
    start, end = ours.start, ours.boundary
    if not isinstance(plain := ours.plain, BpeTokenizer):
        return {} if end is None else {"bos_token": start, "eos_token": end, "pad_token": end}
    named: dict[str, int | None] = {"bos_token": start, "eos_token": plain.end if end is None else end}
    if ours.chat_template and not ours.added:
        # A pretrained model's chat template expects that model's own BOS and EOS tokens.
        named = {"bos_token": plain.token_spelt(plain.conventions.bos_token), "eos_token": plain.end}
    pad = plain.token_spelt(plain.conventions.pad_token)
    named["pad_token"] = named["eos_token"] if pad is None else pad
    return {name: token for name, token in named.items() if token is not None}


def end_tokens(ours: Tokenizer) -> list[int]:
    """Return the tokens at which generation stops.

    A chat model that was fine-tuned on plain text keeps its chat template, and so its end-of-turn token.
    """
    ends = {ours.boundary}
    if ours.plain is ours and can_chat(ours):
        with suppress(UserError):  # An unusable chat template is no reason to refuse an export.
            ends.add(ChatTokenizer(ours, []).boundary)
    return sorted(token for token in ends if token is not None)


def _vocabulary(ours: Tokenizer) -> dict[str, int]:
    return {END_OF_TEXT if token == ours.boundary else ours.label(token): token for token in range(len(ours))}


def _characters(ours: Tokenizer) -> tokenizers.Tokenizer:
    theirs = tokenizers.Tokenizer(models.BPE(_vocabulary(ours), merges=[]))
    theirs.decoder = decoders.Fuse()
    return theirs


def _words(ours: WordTokenizer) -> tokenizers.Tokenizer:
    theirs = tokenizers.Tokenizer(models.WordLevel(_vocabulary(ours), FIRST_WORDS[RARE]))
    theirs.pre_tokenizer = pre_tokenizers.Split(Regex(ours.pattern.pattern), "removed", invert=True)
    # WordPiece puts a space before each token that lacks `prefix`. No word has this prefix, so all get one.
    spaced = decoders.WordPiece(prefix=" ", cleanup=False)
    theirs.decoder = decoders.Sequence(
        [spaced, decoders.Fuse(), decoders.Replace(Regex(NEEDLESS_SPACE.pattern), "")]
    )
    return theirs
