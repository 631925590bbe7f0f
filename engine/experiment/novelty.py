"""Is a sample new, or does it stand somewhere in the user's data?"""

from bisect import bisect_left
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from engine.config import DataSettings
from engine.data.corpus import Corpus
from engine.data.files.folders import root_of
from engine.data.loading import load_unlabelled
from engine.errors import UserError
from engine.events import Sample
from engine.runs.checkpoint import Header, read_header
from engine.runs.folder import RunFolder
from engine.runs.same_data import relocated
from engine.sampling.filters import Marker

SPAN = 20  # characters, spaces aside; shorter matches are just the language's own phrases
STRIDE = SPAN // 2
MAX_BYTES = 50_000_000  # reading and searching more would keep a sample waiting for seconds


def marker(run: RunFolder, header: Header) -> Marker:
    """Marks samples as new or copied, if the run's data is still as it was."""
    corpus = _whole_corpus(run, header)
    if corpus is None:
        return lambda sample: sample
    corpora = [corpus]
    with suppress(UserError):  # a model also remembers what a run before it learned
        base = RunFolder(Path(relocated(header.config, run).get("finetune.base") or "none"))
        corpora += filter(None, [_whole_corpus(base, read_header(base.checkpoint_file()))])
    return Novelty(corpora).mark


def _whole_corpus(run: RunFolder, header: Header) -> Corpus | None:
    with suppress(UserError, OSError):
        data = relocated(header.config, run).data
        if data.kind != "labelled" and _size(data, header) <= MAX_BYTES:
            corpus = load_unlabelled(data, header.manifest)
            if corpus.digest == header.data_digest:
                whole = data.model_copy(update={"limit": None})
                return load_unlabelled(whole, header.manifest) if data.limit else corpus
    return None


def _size(data: DataSettings, header: Header) -> int:
    root, names = root_of(data.source), header.manifest.files.get("train")
    files = [root / name for name in names] if names else [root, *root.rglob("*")]
    return sum(file.stat().st_size for file in files if file.is_file())


class Novelty:
    """Spacing and letter case do not make a copy new: some tokenizers keep neither."""

    def __init__(self, corpora: list[Corpus]) -> None:
        items = [squeezed(item) for each in corpora for item in each.written()]
        self._text = "".join(items) if corpora[0].kind == "text" else None
        self._items = sorted(items) if self._text is None else []

    def mark(self, sample: Sample) -> Sample:
        text = squeezed(sample.text)
        if self._text is not None:
            places = [at for at, character in enumerate(sample.text) for _ in squeezed(character)]
            found = copied_spans(text, self._text)
            spans = tuple((places[start], places[end - 1] + 1) for start, end in found)
            return replace(sample, copied=bool(spans), copied_spans=spans)
        at = bisect_left(self._items, text)
        nearest = "".join(self._items[at : at + 1])  # if any item starts with the text, this one does
        return replace(sample, copied=nearest.startswith(text) if sample.cut else nearest == text != "")


def squeezed(text: str) -> str:
    return "".join(text.casefold().split())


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
