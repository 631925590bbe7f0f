"""Group a report's runs into variants that can be compared, and describe how their settings differ."""

from collections.abc import Sequence
from dataclasses import dataclass

from engine.config import Config
from engine.config.fields import show
from engine.config.root import keys_of
from engine.events import SweepRow
from engine.runs.history import RunHistory
from engine.sweeps.compare import rows
from engine.sweeps.plan import VariantRuns


@dataclass(frozen=True)
class Variant:
    """Runs that differ only in their seed."""

    numbers: tuple[int, ...]  # the runs' numbers in the report, from 1
    histories: tuple[RunHistory, ...]
    row: SweepRow  # their scores, summarised over the seeds


def comparable_groups(histories: Sequence[RunHistory]) -> list[list[Variant]]:
    """Group the runs whose validation scores can be compared. Each group is a list of variants."""
    groups: dict[object, dict[str, dict[int, RunHistory]]] = {}
    for number, history in enumerate(histories, 1):
        if history.status.yardstick:  # Comparable runs share this key. One that never started has none.
            variants = groups.setdefault((history.status.yardstick, history.status.headline), {})
            same = variants.setdefault(history.config.model_dump_json(exclude={"seed"}), {})
            if any(other.config.seed == history.config.seed for other in same.values()):
                same = variants.setdefault(str(number), {})  # A repeated seed says nothing about noise.
            same[number] = history
    return [_variants(list(group.values())) for group in groups.values()]


def _variants(members: list[dict[int, RunHistory]]) -> list[Variant]:
    runs = [VariantRuns("", {}, tuple(history.run for history in same.values())) for same in members]
    return [
        Variant(tuple(same), tuple(same.values()), row) for same, row in zip(members, rows(runs), strict=True)
    ]


def differing_keys(configs: Sequence[Config]) -> list[str]:
    """Return the settings that differ among the runs in which they have an effect."""
    return [
        key
        for key in keys_of(*configs)
        if len({values_over_time(c, key) for c in configs if c.uses(key)}) > 1
    ]


def values_over_time(config: Config, key: str) -> str:
    """Describe a setting's first value, and each change to it during the run."""
    changes = (f"{spelled(c.set[key])} from step {c.step:,}" for c in config.changes if key in c.set)
    return ", then ".join([spelled(config.get(key)), *changes])


def spelled(value: object) -> str:
    return show(value) or "unset"
