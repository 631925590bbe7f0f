"""Several runs side by side. Only losses on the same data and tokens meet."""

from collections.abc import Sequence
from dataclasses import dataclass

from engine.config import Config
from engine.config.fields import show
from engine.config.root import keys_of
from engine.events import SweepRow
from engine.runs.history import RunHistory
from engine.sweeps.compare import rows
from engine.sweeps.plan import Arm


@dataclass(frozen=True)
class Variant:
    """Runs that differ only in their seed."""

    numbers: tuple[int, ...]  # in the report, from 1
    histories: tuple[RunHistory, ...]
    row: SweepRow


def comparable_groups(histories: Sequence[RunHistory]) -> list[list[Variant]]:
    groups: dict[str, dict[str, dict[int, RunHistory]]] = {}
    for number, history in enumerate(histories, 1):
        if history.status.yardstick:  # a run that never started has none
            variants = groups.setdefault(history.status.yardstick, {})
            same = variants.setdefault(history.config.model_dump_json(exclude={"seed"}), {})
            if any(other.config.seed == history.config.seed for other in same.values()):
                same = variants.setdefault(str(number), {})  # a repeat says nothing about seed noise
            same[number] = history
    return [_variants(list(group.values())) for group in groups.values()]


def _variants(members: list[dict[int, RunHistory]]) -> list[Variant]:
    arms = [Arm("", {}, tuple(history.run for history in same.values())) for same in members]
    return [
        Variant(tuple(same), tuple(same.values()), row) for same, row in zip(members, rows(arms), strict=True)
    ]


def differing_keys(configs: Sequence[Config]) -> list[str]:
    """The settings that differ among the runs in which they have an effect."""
    return [key for key in keys_of(*configs) if len({course_of(c, key) for c in configs if c.uses(key)}) > 1]


def course_of(config: Config, key: str) -> str:
    """A setting's first value, and each change to it."""
    changes = (f"{spelled(c.set[key])} from step {c.step:,}" for c in config.changes if key in c.set)
    return ", then ".join([spelled(config.get(key)), *changes])


def spelled(value: object) -> str:
    return show(value) or "unset"
