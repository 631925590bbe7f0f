"""Is a sample new, or copied from the training data?"""

from engine.data.corpus import Corpus
from engine.events import Sample

SPAN = 24  # characters; shorter matches are just the language's own phrases
STRIDE = SPAN // 2


class Novelty:
    def __init__(self, corpus: Corpus) -> None:
        self._text = "".join(corpus.splits["train"]) if corpus.kind == "text" else None
        self._items = set(corpus.splits["train"])

    def mark(self, text: str) -> Sample:
        if self._text is None:
            return Sample(text, text in self._items)
        spans = tuple(copied_spans(text, self._text))
        return Sample(text, bool(spans), spans)


def copied_spans(text: str, source: str) -> list[tuple[int, int]]:
    """Stretches of at least SPAN characters that stand in `source`."""
    spans: list[tuple[int, int]] = []
    start = 0
    while start + SPAN <= len(text):
        # Every span that starts in the next STRIDE places holds this core, so one miss rules them all out.
        core = text[start + STRIDE - 1 : start + SPAN]
        found = source.find(text[start : start + SPAN]) if core in source else None
        if found is None or found < 0:
            start += STRIDE if found is None else 1
            continue
        end = start + SPAN
        while end < len(text) and text[end] == source[found + end - start : found + end - start + 1]:
            end += 1
        spans.append((start, end))
        start = end
    return spans
