"""Is a sample new, or copied from the training data?"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from engine.data.corpus import Corpus, load_corpus
from engine.errors import UserError
from engine.events import Sample
from engine.runs.folder import RunFolder

SPAN = 24  # characters; shorter matches are just the language's own phrases
STRIDE = SPAN // 2
MAX_BYTES = 50_000_000  # reading and searching more would keep a sample waiting for seconds


def marker(run: RunFolder, digest: str) -> Callable[[str], Sample]:
    """Marks samples as new or copied, if the data with this digest is still there."""
    with suppress(UserError, OSError):
        data = run.config().data
        source = Path(data.source)
        size = sum(file.stat().st_size for file in (source, *source.rglob("*")) if file.is_file())
        if data.kind != "labelled" and size <= MAX_BYTES and (corpus := load_corpus(data)).digest == digest:
            return Novelty(corpus).mark
    return Sample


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
