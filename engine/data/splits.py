"""Cuts data into train, validation and test. No split depends on a run's seed, so runs can be compared."""

import hashlib
import random
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import chain
from typing import TypeVar

import numpy as np

from engine.config import DataSettings
from engine.data.files.reading import CHUNK
from engine.errors import UserError
from engine.text import counted

Item = TypeVar("Item")  # one example: an entry of a list, a prompt with its answer, or a labelled row
SPLITS = ("train", "val", "test")
MAKEMORE_SEED = 42  # the seed with which makemore shuffles
FEWEST_TO_VALIDATE = 3  # A class with fewer distinct items needs all of them for training.


def held_out(splits: Mapping[str, list[Item]]) -> dict[str, list[Item]]:
    return {split: part for split, part in splits.items() if split != "train"}


def split_items(
    items: list[Item],
    separate: Mapping[str, list[Item]],
    settings: DataSettings,
    key: Callable[[Item], str],
    notes: list[str],
    class_of: Callable[[Item], str] | None = None,
) -> dict[str, list[Item]]:
    """Split the items. Those with the same `key` count as equal, and `class_of` stratifies the split.

    `separate` holds the splits that have a source of their own, which are used as they are.
    """
    if settings.split == "grouped":  # Equal items stay together in one split.
        taken = {key(item) for part in separate.values() for item in part}
        kept = [item for item in items if key(item) not in taken] if taken else items
        if dropped := len(items) - len(kept):
            notes.append(f"Dropped {counted(dropped, 'training item')} also found in validation or test.")
        parts = _grouped(kept, settings, separate, key)
    else:
        if settings.split == "shuffled":
            items = items.copy()
            random.Random(MAKEMORE_SEED).shuffle(items)
        first, second = _cuts(len(items), settings, separate, "item", least=1)
        parts = [items[:first], items[first:second], items[second:]]
    splits = dict(zip(SPLITS, parts, strict=True))
    if class_of:
        splits = _with_every_class(splits, settings, separate, key, class_of)
    splits |= separate
    del splits["train"][_apply_limit(len(splits["train"]), settings, "item", notes) :]
    return splits


def split_text(
    chunks: list[str], separate: Mapping[str, list[str]], settings: DataSettings, notes: list[str]
) -> dict[str, list[str]]:
    """Cut running text in order. It arrives in chunks, so the whole text is never copied into one string."""
    length = sum(map(len, chunks))
    # A split needs two characters, because its first is only an input and never a target.
    first, second = _cuts(length, settings, separate, "character", least=2)
    spans = (0, _apply_limit(first, settings, "character", notes)), (first, second), (second, length)
    texts = {split: _slice(chunks, *span) for split, span in zip(SPLITS, spans, strict=True)}
    texts |= {split: "".join(part) for split, part in separate.items()}
    return {split: [text] if text else [] for split, text in texts.items()}


def count_duplicates(parts: Iterable[list[Item]], key: Callable[[Item], str]) -> int:
    """Count the repeated items by sorting their hashes, which is several times faster than filling a set."""
    hashes = np.fromiter(map(hash, map(key, chain.from_iterable(parts))), np.int64)
    hashes.sort()
    return int(np.count_nonzero(hashes[1:] == hashes[:-1]))


def digest(splits: Mapping[str, list[str]]) -> str:
    """Return a hash of the splits' contents. It does not depend on how the file was saved."""
    sha256 = hashlib.sha256()
    for split, items in splits.items():
        sha256.update(f"\0{split}\0".encode())
        for first in range(0, len(items), CHUNK):
            text = "\n".join(items[first : first + CHUNK])
            for start in range(0, len(text), CHUNK):
                sha256.update(text[start : start + CHUNK].encode())
            sha256.update(b"\n")
    return sha256.hexdigest()


def _grouped(
    items: list[Item], settings: DataSettings, separate: Collection[str], key: Callable[[Item], str]
) -> list[list[Item]]:
    """Split the distinct items in the order of their hashes, so that the file's order does not matter."""
    hashes = np.fromiter(map(zlib.crc32, map(str.encode, map(key, items))), np.uint32, len(items))
    # A CRC is linear, so similar items have related CRCs. These invertible steps mix the bits.
    for odd in (0x85EBCA6B, 0xC2B2AE35):
        hashes ^= hashes >> 16
        hashes *= np.uint32(odd)
    # Packing each item's index below its hash makes a plain sort a stable argsort, at ten times the speed.
    packed = np.sort(hashes.astype(np.uint64) << 32 | np.arange(len(items), dtype=np.uint64))
    hashes, order = (packed >> 32).astype(np.uint32), packed.astype(np.uint32)
    group_starts = np.flatnonzero(np.r_[True, hashes[1:] != hashes[:-1], True])[: len(items) + 1]
    cuts = _cuts(len(group_starts) - 1, settings, separate, "distinct item", least=1)
    # Shuffling separates the repeats of an item. NumPy promises never to change RandomState's numbers.
    shuffled = np.random.RandomState(0).permutation
    pool = np.fromiter(items, object, len(items))
    return [pool[shuffled(part)].tolist() for part in np.split(order, group_starts[list(cuts)])]


def _with_every_class(
    splits: dict[str, list[Item]],
    settings: DataSettings,
    separate: Collection[str],
    key: Callable[[Item], str],
    class_of: Callable[[Item], str],
) -> dict[str, list[Item]]:
    """Stratify the split: move as few items as possible so that each class is in train and validation."""
    keys: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: {split: {} for split in SPLITS})
    for split, items in splits.items():
        for item in items:
            keys[class_of(item)][split][key(item)] = None
    moves = {}
    for by_split in keys.values():
        train, val, test = (list(by_split[split]) for split in SPLITS)
        distinct = len({*train, *val, *test})
        # A label seen once may be a typo, so it stays put. In pairs the class is a prompt, so train needs it.
        if not train and (distinct > 1 or settings.kind == "pairs"):
            moves[(test or val).pop()] = "train"
        spare = train[1:] + test
        if not val and distinct >= FEWEST_TO_VALIDATE and "val" not in separate:
            moves |= dict.fromkeys(spare[: max(1, round(settings.fractions[1] * distinct))], "val")
    moved: dict[str, list[Item]] = {split: [] for split in SPLITS}
    for split, items in splits.items():
        for item in items:
            moved[moves.get(key(item), split)].append(item)
    return moved


def _cuts(
    size: int, settings: DataSettings, separate: Collection[str], unit: str, least: int
) -> tuple[int, int]:
    """Return where train and validation end. Each has at least `least` units, or a source of its own."""
    train, val, test = settings.fractions
    if "val" in separate:
        train, val = train + val, 0
    if "test" in separate:
        train, test = train + test, 0
    if not train:
        raise UserError(f"data.fractions = {settings.fractions} leaves nothing for training.")
    if not val and "val" not in separate:
        raise UserError(
            f"data.fractions = {settings.fractions} leaves nothing for validation. "
            "Give it a share, or set data.val_source."
        )
    least_val = least if val else 0
    if size < least + least_val:
        raise UserError(
            f"{settings.source} gives {counted(size, unit)}, which is too few. Training needs {least}"
            + (f", and validation {least_val} more." if val else " besides those of validation and test.")
        )
    first = min(max(int(round(train, 12) * size), least), size - least_val)
    second = int(round(train + val, 12) * size) if test else size
    return first, max(second, first + least_val)


def _apply_limit(size: int, settings: DataSettings, unit: str, notes: list[str]) -> int:
    if settings.limit is None or settings.limit >= size:
        return size
    notes.append(f"data.limit keeps {settings.limit:,} of the {counted(size, f'training {unit}')}.")
    return settings.limit


def _slice(chunks: list[str], start: int, stop: int) -> str:
    parts = []
    for chunk in chunks:
        parts.append(chunk[max(start, 0) : max(stop, 0)])
        start, stop = start - len(chunk), stop - len(chunk)
    return "".join(parts)
