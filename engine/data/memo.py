"""Learning pieces and cutting a text into them takes seconds, and runs in a row often share their data."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from engine.data.corpus import Corpus

Made = TypeVar("Made")
KEPT, MOST_CHARACTERS = 3, 30_000_000  # more would hold on to much memory


class Memo(Generic[Made]):
    def __init__(self) -> None:
        self._made: dict[Hashable, Made] = {}

    def of(self, corpus: Corpus, how: Hashable, make: Callable[[], Made]) -> Made:
        if sum(sum(map(len, part)) for part in corpus.splits.values()) > MOST_CHARACTERS:
            return make()
        if (key := (corpus.kind, corpus.digest, how)) not in self._made:
            self._made = dict([*self._made.items(), (key, make())][-KEPT:])
        return self._made[key]
