"""Comparisons worth making from the present settings, for someone who has not thought of one yet."""

from dataclasses import dataclass
from typing import Any

from engine.config import Config
from engine.config.fields import Setting, show
from engine.sweeps.plan import is_compatible
from engine.text import significant
from tui_app.playground.values import LENGTH, leading_keys

SEEDS = 2  # the fewest that tell a difference from noise
# Another length or family needs other settings to be a fair rival; other data is another question.
NOT_ALONE = (LENGTH, "model.type", "data.kind", "train.optimizer")


@dataclass(frozen=True)
class Suggestion:
    grid: str  # as a person would type it
    about: str


def suggestions(config: Config) -> list[Suggestion]:
    """Each of the form's leading settings, at its present value and those beside it."""
    found = []
    for key in leading_keys(config, config, ()):
        setting, value = config.settings[key], config.get(key)
        if value is None:
            value = config.implied(key)
        values = [other for other in _around(setting, value) if is_compatible(config, {key: other})]
        if len(values) > 1 and key not in NOT_ALONE:
            found.append(Suggestion(f"{key}={','.join(map(show, values))} seeds={SEEDS}", setting.help))
    return [*found, Suggestion("seeds=3", "Nothing but the seed: how much of a difference is luck.")]


def _around(setting: Setting, value: Any) -> tuple[Any, ...]:
    if setting.choices or not isinstance(value, int | float) or value <= 0:
        return setting.choices
    if isinstance(value, int):
        return tuple(dict.fromkeys((max(1, value // 2), value, value * 2)))
    return significant(value / 3, 1), value, significant(value * 3, 1)
