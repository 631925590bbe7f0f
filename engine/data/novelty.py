"""Decides whether a sample is new, or is copied from the user's data."""

from bisect import bisect_left
from contextlib import suppress
from dataclasses import replace

from engine.config import DataSettings
from engine.data.corpus import Corpus
from engine.data.files.folders import root_of
from engine.data.loading import load_unlabelled
from engine.data.sources import Manifest
from engine.errors import UserError
from engine.events import Sample

SPAN = 20  # A copy has at least this many characters besides spaces. Shorter matches are common phrases.
STRIDE = SPAN // 2  # how many start positions `copied_spans` can rule out with one search
MAX_BYTES = 50_000_000  # Reading and searching more data would delay a sample by seconds.


def searchable_corpus(settings: DataSettings, manifest: Manifest, digest: str) -> Corpus | None:
    """Load a run's data, ignoring data.limit. Return None if it is labelled, too large, changed or gone."""
    with suppress(UserError, OSError):
        if settings.kind != "labelled" and _size(settings, manifest) <= MAX_BYTES:
            corpus = load_unlabelled(settings, manifest)
            if corpus.digest == digest:
                whole = settings.model_copy(update={"limit": None})
                return load_unlabelled(whole, manifest) if settings.limit else corpus
    return None


def _size(settings: DataSettings, manifest: Manifest) -> int:
    root, names = root_of(settings.source), manifest.files.get("train")
    files = [root / name for name in names] if names else [root, *root.rglob("*")]
    return sum(file.stat().st_size for file in files if file.is_file())


class Novelty:
    """Marks copied samples. It ignores spacing and letter case, since some tokenizers keep neither."""

    def __init__(self, corpora: list[Corpus]) -> None:
        items = [normalised(item) for each in corpora for item in each.written()]
        self._text = "".join(items) if corpora[0].kind == "text" else None
        self._items = sorted(items) if self._text is None else []  # a list's entries, or the answers

    def mark(self, sample: Sample) -> Sample:
        text = normalised(sample.text)
        if self._text is not None:
            places = [at for at, character in enumerate(sample.text) for _ in normalised(character)]
            found = copied_spans(text, self._text)
            spans = tuple((places[start], places[end - 1] + 1) for start, end in found)
            return replace(sample, copied=bool(spans), copied_spans=spans)
        at = bisect_left(self._items, text)
        nearest = "".join(self._items[at : at + 1])  # This is the first item that could start with `text`.
        return replace(sample, copied=nearest.startswith(text) if sample.cut else nearest == text != "")


def normalised(text: str) -> str:
    return "".join(text.casefold().split())


def copied_spans(text: str, source: str) -> list[tuple[int, int]]:
    """Return the (start, end) of each stretch of at least SPAN characters that also occurs in `source`."""
    spans: list[tuple[int, int]] = []
    start = 0
    while start + SPAN <= len(text):
        # The next STRIDE candidate spans all contain `core`. If `source` lacks it, they can all be skipped.
        core = text[start + STRIDE - 1 : start + SPAN]
        if core not in source:
            start += STRIDE
            continue
        found = source.find(text[start : start + SPAN])
        if found < 0:
            start += 1
            continue
        end = start + SPAN
        while end < len(text) and text[end] == source[found + end - start : found + end - start + 1]:
            end += 1
        spans.append((start, end))
        start = end
    return spans
