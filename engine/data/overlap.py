"""Measures how much of a held-out split also occurs in the training data, a leak that inflates scores.

Items (list entries or rows) are compared whole. Running text is compared by hashes of 128-byte passages.
"""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

BLOCK = 32  # bytes that are hashed at once
SPACING = b" \t\r\n"  # Passages omit these, so a text matches however it is wrapped or indented.
PASSAGE = 4 * BLOCK  # A shorter match may be a stock phrase, such as the opening of a fairy tale.
MOST_HELD_OUT = 200_000  # At most this many characters are checked, in evenly spaced stretches.
STRETCH = 10_000  # the characters in each of those stretches
CHUNK = 1 << 24  # characters that are processed at once, to save memory
NEGLIGIBLE = {"items": 0.01, "text": 0.05}  # Less overlap is not reported, as long texts repeat themselves.
SPLIT_NAMES = {"val": "validation", "test": "test"}
ODD_NUMBERS = np.array(  # multipliers that mix the bits of a hash
    [0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x27D4EB2F165667C5], np.uint64
)
Hashes = NDArray[np.uint64]


def overlaps(train: list[str], held_out: Mapping[str, list[str]], running: bool) -> dict[str, float]:
    """Return the share of each held-out split that is also in train. Negligible shares are left out."""
    if running:  # The data is one continuous text, as opposed to separate items.
        shares = {split: text_overlap("".join(train), "".join(part)) for split, part in held_out.items()}
    else:
        shares = {split: item_overlap(train, part) for split, part in held_out.items()}
    negligible = NEGLIGIBLE["text" if running else "items"]
    return {split: share for split, share in shares.items() if share >= negligible}


def overlap_notes(shares: Mapping[str, float], where: str) -> list[str]:
    return [
        f"{share:.0%} of the {SPLIT_NAMES[split]} data is also in {where}, so its score is too good."
        for split, share in shares.items()
    ]


def item_overlap(train: Iterable[str], held_out: list[str]) -> float:
    shared = set(held_out).intersection(train)
    return sum(item in shared for item in held_out) / max(1, len(held_out))


def text_overlap(train: str, held_out: str) -> float:
    sample = TextSample(held_out)
    if len(sample.hashes) < PASSAGE:
        return float(len(held_out) >= BLOCK and held_out in train)
    return float(sample.covered(sample.matches_in(train)).mean())


def passage_hashes(text: str, stride: int) -> Iterator[Hashes]:
    """Yield sorted hashes of passages that start `stride` bytes apart. `stride` is a multiple of BLOCK."""
    for start in range(0, len(text), CHUNK):
        data = _without_spacing(text[start : start + CHUNK])
        blocks = np.frombuffer(data, np.uint8, len(data) // BLOCK * BLOCK).reshape(-1, BLOCK)
        if len(data) >= PASSAGE:
            passages = sliding_window_view(_hashes(blocks), PASSAGE // BLOCK)[:: stride // BLOCK]
            yield np.sort(_combined(passages))


def is_among(wanted: Hashes, known: Hashes) -> NDArray[np.bool_]:
    """Return whether each wanted hash is in `known`, which must be sorted."""
    if not len(known):
        return np.zeros(len(wanted), bool)
    found: NDArray[np.bool_] = known[np.searchsorted(known, wanted).clip(max=len(known) - 1)] == wanted
    return found


class TextSample:
    """A sample of evenly spaced stretches of a held-out text. One passage is hashed at every byte offset."""

    def __init__(self, text: str) -> None:
        step = max(STRETCH, len(text) * STRETCH // MOST_HELD_OUT)
        data = b"".join(_without_spacing(text[at : at + STRETCH]) for at in range(0, len(text), step))
        self.size = len(data)
        self.hashes: Hashes = np.zeros(0, np.uint64)
        self._varied = np.zeros(0, bool)
        if self.size >= PASSAGE:
            sample = np.frombuffer(data, np.uint8)
            blocks = _hashes(np.ascontiguousarray(sliding_window_view(sample, BLOCK)))
            self.hashes = _combined(sliding_window_view(blocks, PASSAGE - BLOCK + 1)[:, ::BLOCK])
            # Ignore passages that mostly repeat one character, such as ruled lines, which match everywhere.
            changes = sliding_window_view(sample[1:] != sample[:-1], PASSAGE - 1).sum(1)
            self._varied = changes > PASSAGE / 2

    def matches(self, known: Hashes) -> NDArray[np.intp]:
        """Return the start positions of the passages whose hashes are in `known`."""
        return np.flatnonzero(is_among(self.hashes, known) & self._varied)

    def matches_in(self, text: str) -> NDArray[np.intp]:
        return np.concatenate([np.zeros(0, np.intp), *map(self.matches, passage_hashes(text, BLOCK))])

    def covered(self, starts: NDArray[np.intp], stride: int = BLOCK) -> NDArray[np.bool_]:
        """Return a mask of the matched bytes. The training text had a passage hashed every `stride` bytes."""
        gap = max(0, stride - PASSAGE) // 2  # Extend each match halfway to the next hashed passage.
        edges = np.zeros(self.size + 1, np.int64)
        np.add.at(edges, (starts - gap).clip(min=0), 1)
        np.add.at(edges, (starts + PASSAGE + gap).clip(max=self.size), -1)
        return edges.cumsum()[:-1] > 0


def _without_spacing(text: str) -> bytes:
    return text.encode().translate(None, SPACING)


def _hashes(blocks: NDArray[np.uint8]) -> Hashes:
    return _combined(blocks.view(np.uint64))


def _combined(words: Hashes) -> Hashes:
    """Mix each row of four 64-bit words into one hash: (N, 4) -> (N,)."""
    mixed = words * ODD_NUMBERS
    hashes: Hashes = ((mixed ^ mixed >> 32) * ODD_NUMBERS).sum(1)
    return hashes
