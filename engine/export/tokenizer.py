"""Any tokenizer of ours in the form of the tokenizers library, with the same ids."""

from dataclasses import asdict
from typing import Any

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors

from engine.data.tokens.base import Tokenizer
from engine.data.tokens.bpe import END_OF_TEXT, BpeTokenizer
from engine.data.tokens.chat import ChatTokenizer
from engine.data.tokens.words import FIRST_WORDS, NEEDLESS_SPACE, RARE, WordTokenizer


def library_tokenizer(ours: Tokenizer) -> tokenizers.Tokenizer:
    """Like our sampler, it puts the start token before an item and nothing before running text."""
    if isinstance(ours, ChatTokenizer):
        return library_tokenizer(ours.adapted([], bounded=False))
    if ours.plain is not ours:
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
        # Under another name, since a template is split at white space and the token may hold some.
        template = processors.TemplateProcessing(
            "start $A", special_tokens=[_named("start", ours.start, start)]
        )
        theirs.post_processor = template
    return theirs


def tokenizer_config(ours: Tokenizer, theirs: tokenizers.Tokenizer, context: int) -> dict[str, Any]:
    """What makes transformers use tokenizer.json as it is."""
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": context,
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
    }
    if isinstance(plain := ours.plain, BpeTokenizer) and plain.conventions.chat_template:
        return config | {name: value for name, value in asdict(plain.conventions).items() if value}
    if ours.boundary is None:
        return config
    end = theirs.id_to_token(ours.boundary)
    return config | {"bos_token": theirs.id_to_token(ours.start), "eos_token": end, "pad_token": end}


def _named(name: str, token: int, spelling: str) -> dict[str, Any]:
    return {"id": name, "ids": [token], "tokens": [spelling]}


def _vocabulary(ours: Tokenizer) -> dict[str, int]:
    return {END_OF_TEXT if token == ours.boundary else ours.label(token): token for token in range(len(ours))}


def _characters(ours: Tokenizer) -> tokenizers.Tokenizer:
    theirs = tokenizers.Tokenizer(models.BPE(_vocabulary(ours), merges=[]))
    theirs.decoder = decoders.Fuse()
    return theirs


def _words(ours: WordTokenizer) -> tokenizers.Tokenizer:
    theirs = tokenizers.Tokenizer(models.WordLevel(_vocabulary(ours), FIRST_WORDS[RARE]))
    theirs.pre_tokenizer = pre_tokenizers.Split(Regex(ours.pattern.pattern), "removed", invert=True)
    # WordPiece puts a space before each token but those with its prefix, and no word starts with a space.
    spaced = decoders.WordPiece(prefix=" ", cleanup=False)
    theirs.decoder = decoders.Sequence(
        [spaced, decoders.Fuse(), decoders.Replace(Regex(NEEDLESS_SPACE.pattern), "")]
    )
    return theirs
