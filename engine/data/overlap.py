"""How much of a held-out split a model has trained on, which flatters its score."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

BLOCK = 32  # bytes; shorter matches are the language's own phrases
MOST_HELD_OUT = 200_000  # characters, in stretches from all over the split
STRETCH = 10_000
CHUNK = 1 << 24
NEGLIGIBLE = {"items": 0.01, "text": 0.05}  # any long text repeats some of itself
SPLIT_NAMES = {"val": "validation", "test": "test"}
ODD_NUMBERS = np.array(
    [0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x27D4EB2F165667C5], np.uint64
)


def overlaps(train: list[str], held_out: Mapping[str, list[str]], running: bool) -> dict[str, float]:
    """The share of each held-out split that stands in train, where it is worth a word."""
    if running:
        shares = {split: text_overlap("".join(train), "".join(part)) for split, part in held_out.items()}
    else:
        shares = {split: item_overlap(train, part) for split, part in held_out.items()}
    return {
        split: share for split, share in shares.items() if share >= NEGLIGIBLE["text" if running else "items"]
    }


def overlap_notes(shares: Mapping[str, float], where: str) -> list[str]:
    return [
        f"{share:.0%} of the {SPLIT_NAMES[split]} data also stands in {where}, which flatters its score."
        for split, share in shares.items()
    ]


def item_overlap(train: Iterable[str], held_out: list[str]) -> float:
    shared = set(held_out).intersection(train)
    return sum(item in shared for item in held_out) / max(1, len(held_out))


def text_overlap(train: str, held_out: str) -> float:
    """Train is cut into blocks, and each is looked for at every place in the held-out text."""
    step = max(STRETCH, len(held_out) * STRETCH // MOST_HELD_OUT)
    sample = "".join(held_out[start : start + STRETCH] for start in range(0, len(held_out), step)).encode()
    if len(sample) < 2 * BLOCK:
        return float(bool(sample) and len(held_out) >= BLOCK and held_out in train)
    windows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(sample, np.uint8), BLOCK)
    wanted, places = np.unique(_hashes(np.ascontiguousarray(windows)), return_inverse=True)
    found = np.zeros(len(wanted), bool)
    for start in range(0, len(train), CHUNK):
        data = train[start : start + CHUNK].encode()
        blocks = np.sort(
            _hashes(np.frombuffer(data, np.uint8, len(data) // BLOCK * BLOCK).reshape(-1, BLOCK))
        )
        if len(blocks):
            found |= blocks[np.searchsorted(blocks, wanted).clip(max=len(blocks) - 1)] == wanted
    # Indentation and ruled lines match everywhere, and say nothing.
    varied = (windows[:, 1:] != windows[:, :-1]).sum(1) > 0.75 * BLOCK
    covered = np.convolve(found[places] & varied, np.ones(BLOCK, bool))
    return float(covered.mean())


def _hashes(blocks: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """(N, BLOCK) -> (N,)"""
    mixed = blocks.view(np.uint64) * ODD_NUMBERS
    hashes: NDArray[np.uint64] = ((mixed ^ mixed >> 32) * ODD_NUMBERS).sum(1)
    return hashes
