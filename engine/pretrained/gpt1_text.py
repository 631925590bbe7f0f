"""Text as GPT-1 saw it in pre-training.

Its books had their punctuation made plain, and were cut into words by spaCy, which writes do n't and it 's.
The tokenizer.json on the hub does neither, so curly quotes become <unk>, and don't becomes don ' t.
"""

import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers

PLAIN = {"[‘’‚‛´ʼ′]": "'", "[“”„‟″]": '"', "[‐‑‒–—―−]": "-", "…": "..."}
LETTERS = r"[^\W_]+"
CLITIC = r"'(?:s|m|d|ll|re|ve|em)\b"
WORDS = (
    rf"{LETTERS}(?=n't\b)|n't\b|{CLITIC}",  # do n't, it 's
    r"can(?=not\b)|gon(?=na\b)|got(?=ta\b)",
    r"(?:mrs?|ms|dr|st|jr|vs)\.|(?:[a-z]\.){2,}|\d+(?:[.:]\d+)+",  # mr. p.m. 9:30
    rf"{LETTERS}(?:(?!{CLITIC})'{LETTERS})*",  # o'clock
    r"(\S)\1*",  # a run of one punctuation mark
)


def prepared(definition: str) -> str:
    """GPT-1's tokenizer.json with those steps added. Any other comes back as it is."""
    bpe = tokenizers.Tokenizer.from_str(definition)
    as_published = isinstance(bpe.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
    if not as_published or bpe.token_to_id("n't</w>") is None:
        return definition
    plain = [normalizers.Replace(Regex(fancy), mark) for fancy, mark in PLAIN.items()]
    bpe.normalizer = normalizers.Sequence([*plain, normalizers.BertNormalizer()])
    bpe.pre_tokenizer = pre_tokenizers.Split(Regex("|".join(WORDS)), "removed", invert=True)
    return str(bpe.to_str())
