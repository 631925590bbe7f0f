"""A base must not have trained on what the new run holds out."""

from collections.abc import Mapping

from engine.config import Config
from engine.data.loading import Data
from engine.data.overlap import SPLIT_NAMES, item_overlap, overlap_notes, overlaps
from engine.data.splits import held_out
from engine.errors import UserError

SPLIT_KEYS = ("data.split", "data.fractions", "data.val_source", "data.test_source")
TOLERATED = 0.03  # making room for a rare class moves a few rows


def with_the_same_split(recipe: Config, config: Config) -> Config:
    """A base that is still to be trained, on the run's own data, holds out what the run does."""
    if recipe.data.source != config.data.source or config.data.allow_overlap:
        return recipe
    return recipe.with_values({key: config.get(key) for key in SPLIT_KEYS})


def base_overlap(config: Config, data: Data, base_config: Config, base_data: Data) -> dict[str, float]:
    """The share of each held-out split that only the base trained on. On the same data, that is refused."""
    seen, own, held = base_data.texts()["train"], data.texts()["train"], held_out(data.texts())
    kinds = {config.data.kind, base_config.data.kind}
    if kinds == {"text"}:
        found = overlaps(seen, held, running=True)
        shares = {split: share - data.overlap.get(split, 0) for split, share in found.items()}
    else:
        units = list if kinds == {"pairs"} else _lines  # two questions may well have the same answer
        only_theirs = set(units(seen)) - set(units(own))
        shares = {split: item_overlap(only_theirs, units(part)) for split, part in held.items()}
    shares = {split: share for split, share in shares.items() if share >= 0.01}
    split, worst = max(shares.items(), key=lambda entry: entry[1], default=("", 0.0))
    same = config.data.source == base_config.data.source or data.items == base_data.items
    if same and worst > TOLERATED and not config.data.allow_overlap:
        theirs = base_config.data
        raise UserError(
            f"The base has trained on {worst:.0%} of this run's {SPLIT_NAMES[split]} data, which flatters "
            "its score. Split the data as the base did, with "
            f'data.split = "{theirs.split}" and data.fractions = {theirs.fractions}; '
            "or set data.allow_overlap = true."
        )
    return shares


def base_overlap_notes(shares: Mapping[str, float]) -> list[str]:
    return overlap_notes(shares, "what the base trained on")


def _lines(texts: list[str]) -> list[str]:
    return [line.strip() for text in texts for line in text.split("\n") if line.strip()]
