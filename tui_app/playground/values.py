"""Stepping a setting's value up and down, and showing it."""

import math
from pathlib import Path
from typing import Any

from engine.config import Config
from engine.config.fields import Setting, show
from tui_app.text import one_line


def next_round(value: float, direction: int, multiples: tuple[int, ...] = (1, 3)) -> float:
    """The nearest round number above or below a positive value: 0.1, 0.3, 1, 3 and so on."""
    decade = math.floor(math.log10(value))
    rungs = [float(f"{m}e{d}") for d in range(decade - 1, decade + 2) for m in multiples][::direction]
    return next((rung for rung in rungs if (rung - value) * direction > 0 and 0 < rung < math.inf), value)


def neighbour(setting: Setting, value: Any, direction: int) -> Any:
    """The next choice, or a larger or smaller number. Text and lists have no neighbours."""
    if setting.choices:
        choices = (*setting.choices, None) if setting.optional else setting.choices
        return choices[(choices.index(value) + direction) % len(choices)] if value in choices else choices[0]
    if isinstance(value, int):
        return value + direction if value + direction < 10 else int(next_round(value, direction, (1, 2, 5)))
    if isinstance(value, float) and math.isfinite(value):
        return next_round(value, direction) if value > 0 else 0.1
    return value


def shown(config: Config, key: str) -> str:
    """An unset value is shown as what it comes to, where that is known."""
    value = config.get(key)
    if value is None:
        implied = config.model.implied().get(key.removeprefix("model."))
        return "–" if implied is None else f"({show(implied)})"
    if isinstance(value, str) and Path(value).is_absolute():
        return one_line(f"…/{Path(value).name}")
    return f"{value:,}" if type(value) is int else one_line(show(value))


def form_keys(config: Config) -> list[str]:
    """The settings that matter for this config, those most worth changing first."""
    order = ("train", "model", "data", "finetune", "", "probe")
    keys = [key for key in config.settings if config.uses(key) or key == "finetune.base"]
    return sorted(keys, key=lambda key: order.index(key.partition(".")[0] if "." in key else ""))
