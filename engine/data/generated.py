"""Synthetic data. Each set follows a simple rule, so we know exactly what a model has to learn.

No example occurs twice, so none can be in two splits. Only random() is called, because it is the one method
whose numbers Python promises not to change.
"""

from bisect import bisect
from collections.abc import Callable, Iterable
from itertools import accumulate, combinations_with_replacement, product
from pathlib import Path
from random import Random
from string import ascii_letters

from engine.data.files.reading import Document

MODULUS = 59
WORDS, SENTENCES, SENTENCE_WORDS = 3000, 20_000, 4  # the sizes of `made_up_language`


def sorting() -> Document:
    """Sort six digits, as in 201102 -> 001122."""
    return _table(("".join(digits), "".join(sorted(digits))) for digits in product("012", repeat=6))


def addition() -> Document:
    """Add two numbers, as in 47+85 -> 231. The sum is reversed, so digits come in the order of carrying."""
    return _table((f"{a:02}+{b:02}", f"{a + b:03}"[::-1]) for a, b in product(range(100), repeat=2))


def modular_sums() -> Document:
    """Add modulo 59, as in 30 40 -> 11. The mirrored 40 30 is left out, since it would leak the answer."""
    pairs = combinations_with_replacement(range(MODULUS), 2)
    return _table((f"{a} {b}", f"{(a + b) % MODULUS}") for a, b in pairs)


def repeats() -> Document:
    """Repeat random letters, as in qWeRtqWeRt. The length varies, so a model cannot copy by position."""
    draw = Random(0).random
    halves = (
        "".join(sorted(ascii_letters, key=lambda _: draw())[: 5 + int(11 * draw())]) for _ in range(20_000)
    )
    return _list(2 * half for half in halves)


def made_up_language() -> Document:
    """Make sentences of random words, whose frequencies follow Zipf's law: the nth has a weight of 1/n."""
    draw = Random(0).random

    def syllable() -> str:
        return "bdfgklmnprstvz"[int(14 * draw())] + "aeiou"[int(5 * draw())]

    words = [syllable() + syllable() + syllable() for _ in range(WORDS)]
    cumulative = list(accumulate(1 / rank for rank in range(1, WORDS + 1)))
    return _list(
        " ".join(words[bisect(cumulative, cumulative[-1] * draw())] for _ in range(SENTENCE_WORDS))
        for _ in range(SENTENCES)
    )


def _table(pairs: Iterable[tuple[str, str]]) -> Document:
    rows = [("prompt", "answer"), *pairs]
    return Document(Path("problems.tsv"), ["".join(f"{prompt}\t{answer}\n" for prompt, answer in rows)])


def _list(items: Iterable[str]) -> Document:
    return Document(Path("items.txt"), ["".join(f"{item}\n" for item in dict.fromkeys(items))])


GENERATED: dict[str, Callable[[], Document]] = {
    "sorting-problems": sorting,
    "addition-problems": addition,
    "modular-sums": modular_sums,
    "repeated-letters": repeats,
    "made-up-language": made_up_language,
}
