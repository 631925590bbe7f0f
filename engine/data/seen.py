"""A compact record of the data that a model has trained on, which is kept even if the files are deleted.

The record holds no text, only hashes of lines, of chat turns and of passages of running text. For large data
it holds a sample of the hashes, and matches are scaled up to estimate the true overlap. Fine-tuning uses the
record to check whether the base (the pretrained model) has trained on the new validation or test data.
"""

import json
import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import PureWindowsPath

import numpy as np
from pydantic import BaseModel

from engine.config import Config, DataSettings
from engine.data.loading import Data, load_data
from engine.data.overlap import (
    BLOCK,
    CHUNK,
    NEGLIGIBLE,
    ODD_NUMBERS,
    PASSAGE,
    SPLIT_NAMES,
    Hashes,
    TextSample,
    is_among,
    overlap_notes,
    passage_hashes,
)
from engine.data.splits import held_out
from engine.errors import UserError

MOST_HASHES = 1 << 19  # A record has about this many hashes of lines, and as many of passages.
MOST_HELD_OUT_ITEMS = 200_000
ITEMS_AT_ONCE = 100_000
SPLIT_KEYS = ("data.split", "data.fractions", "data.val_source", "data.test_source")
TOLERATED_OVERLAP = 0.03  # Stratification moves a few rows between splits, so this much overlap is accepted.


class DataFacts(BaseModel):
    """The facts needed to recognise the same data again, and to say how it was split."""

    name: str
    kind: str
    digest: str  # a hash of the splits' contents
    items: int  # how many list entries, rows or characters of running text were read
    split: str  # the method of splitting, from data.split
    fractions: list[float]
    share_of_lines: float  # the share of lines that have a hash in the record
    passage_stride: int  # in bytes


@dataclass(frozen=True)
class TrainingSet:
    """The hashes of one run's train split. Both arrays are sorted."""

    facts: DataFacts
    lines: Hashes
    passages: Hashes


@dataclass(frozen=True)
class Seen:
    """All the data that a model has trained on, in its own run and in the runs of its bases."""

    sets: tuple[TrainingSet, ...] = ()
    unknown: tuple[str, ...] = ()  # sources that left no record, and have since changed or been deleted

    def __add__(self, other: "Seen") -> "Seen":
        distinct = {each.facts.digest: each for each in (*self.sets, *other.sets)}
        return Seen(tuple(distinct.values()), tuple(dict.fromkeys(self.unknown + other.unknown)))


def source_name(settings: DataSettings) -> str:
    return PureWindowsPath(settings.source).name  # This splits at both / and \.


def seen_in(settings: DataSettings, data: Data) -> Seen:
    """Build the record of what a model sees when it trains on `data`."""
    texts = data.texts()["train"]
    share = min(1.0, MOST_HASHES / max(1, sum(text.count("\n") + 1 for text in texts)))
    # A chat turn is hashed whole, to compare with other chats, and by line, to compare with other data.
    turns = [[text.encode().strip() for text in texts if "\n" in text]] if settings.kind == "pairs" else []
    lines = [_sampled_hashes(batch, share) for batch in chain(_lines(texts), turns)]
    running = "".join(texts) if settings.kind == "text" else ""
    stride = max(PASSAGE, BLOCK * math.ceil(len(running) / MOST_HASHES / BLOCK))
    facts = DataFacts(
        name=source_name(settings),
        kind=settings.kind,
        digest=data.digest,
        items=data.items,
        split=settings.split,
        fractions=settings.fractions,
        share_of_lines=share,
        passage_stride=stride,
    )
    return Seen((TrainingSet(facts, _merged(lines), _merged(list(passage_hashes(running, stride)))),))


def shares_seen(seen: Seen, kind: str, data: Data) -> dict[str, float]:
    """Return the share of each held-out split that is in `seen` but not in the train split of `data`."""
    texts = data.texts()
    running = [each for each in seen.sets if each.facts.kind == kind == "text"]
    turns = [each for each in seen.sets if each.facts.kind == kind == "pairs"]
    others = [each for each in seen.sets if each.facts.kind != kind or kind not in ("text", "pairs")]
    shares = {}
    for split, part in held_out(texts).items():
        part = part[:: max(1, len(part) // MOST_HELD_OUT_ITEMS)]
        shares[split] = max(
            _share_of_text(running, "".join(part), "".join(texts["train"])) if running else 0,
            # Shuffling the lines of a text breaks every passage, so lines are compared too.
            _share_of_units(running, _lines(part), _lines(texts["train"]), size=len) if running else 0,
            _share_of_units(turns, _whole_texts(part), _whole_texts(texts["train"])) if turns else 0,
            _share_of_units(others, _lines(part), _lines(texts["train"])) if others else 0,
        )
    return shares


def _share_of_text(sets: Sequence[TrainingSet], held: str, own_train: str) -> float:
    sample = TextSample(held)
    matches = [sample.matches(each.passages) for each in sets]
    if not any(map(len, matches)):
        return 0.0
    is_own = sample.covered(sample.matches_in(own_train))
    covered = [
        sample.covered(starts[~is_own[starts + PASSAGE // 2]], each.facts.passage_stride)
        for each, starts in zip(sets, matches, strict=True)
    ]
    return float(np.any(covered, axis=0).mean())


def _share_of_units(
    sets: Sequence[TrainingSet],
    held: Iterator[list[bytes]],
    own_train: Iterator[list[bytes]],
    size: Callable[[bytes], int] = lambda _: 1,
) -> float:
    """Estimate the share of held-out units (lines or turns) that are in `sets` but not in `own_train`."""
    repeats = Counter(chain.from_iterable(held))
    counts = Counter({unit: times * size(unit) for unit, times in repeats.items()})
    units = list(counts)
    hashes, rates = _hashes(units), np.zeros(len(units))
    for each in sets:  # A unit's rate is the probability with which it was sampled for the record.
        rates = np.maximum(rates, is_among(hashes, each.lines) * each.facts.share_of_lines)
    weights = {units[index]: counts[units[index]] / rates[index] for index in np.flatnonzero(rates)}
    shared = set(weights).intersection(chain.from_iterable(own_train)) if weights else set()
    found = sum(weight for unit, weight in weights.items() if unit not in shared)
    return min(1.0, float(found) / max(1, counts.total()))


def _whole_texts(texts: list[str]) -> Iterator[list[bytes]]:
    for first in range(0, len(texts), ITEMS_AT_ONCE):
        yield [text.encode().strip() for text in texts[first : first + ITEMS_AT_ONCE]]


def _lines(texts: list[str]) -> Iterator[list[bytes]]:
    """Yield the non-blank lines in batches, so that large data is never copied whole."""
    for first in range(0, len(texts), ITEMS_AT_ONCE):
        text, start = "\n".join(texts[first : first + ITEMS_AT_ONCE]), 0
        while start < len(text):
            end = text.find("\n", start + CHUNK) + 1 or len(text)
            yield list(filter(None, map(bytes.strip, text[start:end].encode().split(b"\n"))))
            start = end


def _hashes(units: list[bytes]) -> Hashes:
    """Join two 32-bit checksums, since one alone would have collisions among millions of lines."""
    high, low = (np.fromiter(map(checksum, units), np.uint64) for checksum in (zlib.crc32, zlib.adler32))
    hashes: Hashes = (high << 32 | low) * ODD_NUMBERS[0]
    return hashes


def _sampled_hashes(units: list[bytes], share: float) -> Hashes:
    """Keep the smallest `share` of the hashes, so that every record samples the same lines."""
    hashes = _hashes(units)
    return hashes[hashes <= share * 2.0**64]


def _merged(parts: list[Hashes]) -> Hashes:
    hashes = np.sort(np.concatenate([np.zeros(0, np.uint64), *parts]))
    return np.append(hashes[:1], hashes[1:][hashes[1:] != hashes[:-1]])


def with_the_same_split(recipe: Config, config: Config) -> Config:
    """Copy the run's split settings into `recipe`, its base model's config, if both use the same data."""
    if recipe.data.source != config.data.source or config.data.allow_overlap:
        return recipe
    return recipe.with_values({key: config.get(key) for key in SPLIT_KEYS})


def base_overlap(config: Config, data: Data, seen: Seen) -> dict[str, float]:
    """Return each held-out split's share that the base trained on. Refuse the same data split differently."""
    shares = shares_seen(seen, config.data.kind, data)
    shares = {split: share for split, share in shares.items() if share >= NEGLIGIBLE["items"]}
    split, worst = max(shares.items(), key=lambda entry: entry[1], default=("", 0.0))
    same = [each.facts for each in seen.sets if _is_the_same_data(each.facts, config, data)]
    if same and worst > TOLERATED_OVERLAP and not config.data.allow_overlap:
        advice = "Validate on data that it has not seen"
        if settings := _split_that_avoids(seen, same[-1], config):
            advice = f"Split the data as the base did, with {settings}"
        raise UserError(
            f"The base has trained on {worst:.0%} of this run's {SPLIT_NAMES[split]} data, so its score "
            f"would be too good. {advice}; or set data.allow_overlap = true."
        )
    return shares


def _is_the_same_data(base: DataFacts, config: Config, data: Data) -> bool:
    """Guess whether the base had this data: the sizes match, or the name does and data.kind differs."""
    is_read_otherwise = base.kind != config.data.kind and base.name == source_name(config.data)
    return base.items == data.items or is_read_otherwise


def _split_that_avoids(seen: Seen, base: DataFacts, config: Config) -> str | None:
    """Return the settings that reproduce the base's split, after checking that they remove the overlap."""
    split = "ordered" if base.kind == "text" else base.split  # Running text is always cut in order.
    values = {"data.split": split, "data.fractions": base.fractions}
    values = {key: value for key, value in values.items() if config.uses(key) and value != config.get(key)}
    with suppress(UserError):
        shares = shares_seen(seen, config.data.kind, load_data(config.with_values(values)))
        if max(shares.values()) <= TOLERATED_OVERLAP:
            return " and ".join(f"{key} = {json.dumps(value)}" for key, value in values.items())
    return None


def base_overlap_notes(shares: Mapping[str, float]) -> list[str]:
    return overlap_notes(shares, "what the base trained on")


def unknown_data_notes(seen: Seen) -> tuple[str, ...]:
    return tuple(
        f"The base has trained on {name}, which has changed or is gone, and kept no record of that data. "
        "Whether that overlaps with validation is unknown."
        for name in seen.unknown
    )
