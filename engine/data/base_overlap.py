"""A base must not have trained on what the new run holds out."""

import json
from collections.abc import Mapping
from contextlib import suppress

from engine.config import Config
from engine.data.loading import Data, load_data
from engine.data.overlap import NEGLIGIBLE, SPLIT_NAMES, overlap_notes
from engine.data.seen import DataFacts, Seen, shares_seen, source_name
from engine.errors import UserError

SPLIT_KEYS = ("data.split", "data.fractions", "data.val_source", "data.test_source")
TOLERATED = 0.03  # making room for a rare class moves a few rows


def with_the_same_split(recipe: Config, config: Config) -> Config:
    """A base that is still to be trained, on the run's own data, holds out what the run does."""
    if recipe.data.source != config.data.source or config.data.allow_overlap:
        return recipe
    return recipe.with_values({key: config.get(key) for key in SPLIT_KEYS})


def base_overlap(config: Config, data: Data, seen: Seen) -> dict[str, float]:
    """The share of each held-out split that only the base trained on. On the same data, that is refused."""
    shares = shares_seen(seen, config.data.kind, data)
    shares = {split: share for split, share in shares.items() if share >= NEGLIGIBLE["items"]}
    split, worst = max(shares.items(), key=lambda entry: entry[1], default=("", 0.0))
    same = [each.facts for each in seen.sets if _is_the_same_data(each.facts, config, data)]
    if same and worst > TOLERATED and not config.data.allow_overlap:
        advice = "Validate on data that it has not seen"
        if settings := _split_that_avoids(seen, same[-1], config):
            advice = f"Split the data as the base did, with {settings}"
        raise UserError(
            f"The base has trained on {worst:.0%} of this run's {SPLIT_NAMES[split]} data, which flatters "
            f"its score. {advice}; or set data.allow_overlap = true."
        )
    return shares


def _is_the_same_data(theirs: DataFacts, config: Config, data: Data) -> bool:
    """Of one kind, it has as many items. Read as another kind, only its name can tell."""
    is_read_otherwise = theirs.kind != config.data.kind and theirs.name == source_name(config.data)
    return theirs.items == data.items or is_read_otherwise


def _split_that_avoids(seen: Seen, theirs: DataFacts, config: Config) -> str | None:
    """The base's way of splitting, as settings to type. They are tried first, since they may not help."""
    split = "ordered" if theirs.kind == "text" else theirs.split  # running text is cut in order
    values = {"data.split": split, "data.fractions": theirs.fractions}
    values = {key: value for key, value in values.items() if config.uses(key) and value != config.get(key)}
    with suppress(UserError):
        shares = shares_seen(seen, config.data.kind, load_data(config.with_values(values)))
        if max(shares.values()) <= TOLERATED:
            return " and ".join(f"{key} = {json.dumps(value)}" for key, value in values.items())
    return None


def base_overlap_notes(shares: Mapping[str, float]) -> list[str]:
    return overlap_notes(shares, "what the base trained on")


def unknown_data_notes(seen: Seen) -> tuple[str, ...]:
    return tuple(
        f"The base has trained on {name}, which has changed or is gone, and it kept no record of it. "
        "Whether that overlaps with validation is unknown."
        for name in seen.unknown
    )
