"""Decides whether a sample is new, or is copied from the user's data."""

from bisect import bisect_left
from dataclasses import replace

from engine.config import DataSettings
from engine.data.corpus import Corpus
from engine.data.files.folders import root_of
from engine.data.loading import load_unlabelled
from engine.data.sources import Manifest
from engine.errors import UserError
from engine.events import Sample

SPAN = 20  # A copy has at least this many characters besides spaces. Shorter matches are common phrases.
STRIDE = SPAN // 2
MAX_BYTES = 50_000_000  # Reading and searching more data would delay a sample by seconds.


def searchable_corpus(settings: DataSettings, manifest: Manifest, digest: str) -> Corpus | None:
    """Load a run's data, ignoring data.limit. Return None if it is labelled, too large, changed or gone."""
    try:
        if settings.kind == "labelled" or _size(settings, manifest) > MAX_BYTES:
            return None
        corpus = load_unlabelled(settings, manifest)
        if corpus.digest != digest:
            return None
        whole = settings.model_copy(update={"limit": None})
        return load_unlabelled(whole, manifest) if settings.limit else corpus
    except (UserError, OSError):
        return None


def _size(settings: DataSettings, manifest: Manifest) -> int:
    root, names = root_of(settings.source), manifest.files.get("train")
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
