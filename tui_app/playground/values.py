"""Helpers for the settings form: which settings it lists, and how it shows, parses and steps a value."""

import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from engine.config import Config
from engine.config.fields import Setting, show
from engine.config.files import parse_value
from engine.errors import UserError
from tui_app.text import one_line

LENGTH = "train.steps"  # In the form, this row also stands for train.epochs and train.minutes.
GROUPS = {
    "train": "Training",
    "model": "Model",
    "mixture": "Mixture with counts",
    "data": "Data",
    "finetune": "Fine-tuning",
    "": "Run",
    "probe": "Probes",
}
UNITS = {  # For each unit of training length: the setting that it sets, and the factor to multiply by.
    **{"seconds": ("train.minutes", 1 / 60), "secs": ("train.minutes", 1 / 60), "steps": (LENGTH, 1)},
    **{"minutes": ("train.minutes", 1), "mins": ("train.minutes", 1), "hours": ("train.minutes", 60)},
    "epochs": ("train.epochs", 1),
}


def next_round(value: float, direction: int, multiples: tuple[int, ...] = (1, 3)) -> float:
    """Return the nearest round number above or below a positive value: 0.1, 0.3, 1, 3 and so on."""
    decade = math.floor(math.log10(value))
    nearby = [float(f"{m}e{d}") for d in range(decade - 1, decade + 2) for m in multiples][::direction]
    return next((each for each in nearby if (each - value) * direction > 0 and 0 < each < math.inf), value)


def neighbour(setting: Setting, value: Any, direction: int) -> Any:
    """Return the next choice, or a larger or smaller number. Text and lists are returned unchanged."""
    if setting.choices:
        choices = (*setting.choices, None) if setting.optional else setting.choices
        return choices[(choices.index(value) + direction) % len(choices)] if value in choices else choices[0]
    if isinstance(value, int):
        return value + direction if value + direction < 10 else int(next_round(value, direction, (1, 2, 5)))
    if isinstance(value, float) and math.isfinite(value):
        return next_round(value, direction) if value > 0 else 0.1
    return value


def shown(config: Config, key: str) -> str:
    """Format a setting's value. An unset one shows its effective value in brackets, if that is known."""
    if key == LENGTH:
        return how_long(config)
    value = config.get(key)
    if value is None:
        implied = config.implied(key)
        return "–" if implied is None else f"({show(implied)})"
    if isinstance(value, str) and Path(value).is_absolute():
        return one_line(f".../{Path(value).name}")
    return f"{value:,}" if type(value) is int else one_line(show(value))


def how_long(config: Config) -> str:
    """Describe the length of training, in whichever of minutes, epochs and steps is set."""
    train = config.train
    lengths = {"minute": train.minutes, "epoch": train.epochs, "step": train.steps}
    unit, amount = next((unit, amount) for unit, amount in lengths.items() if amount)
    return f"{amount:,.12g} {unit}{'' if amount == 1 else 's'}"


def parse_length(text: str) -> dict[str, Any]:
    """Parse a number of steps, or a number and its unit: 3 epochs, 2 min, 30 s, 1 h."""
    match = re.fullmatch(r"(.*?[\d.])\s*([a-z]*)", text.strip().lower().replace(",", ""))
    number, unit = match.groups() if match else (text, "")
    key, factor = next(
        (found for name, found in UNITS.items() if name.startswith(unit.rstrip(".")) and unit), (LENGTH, 0)
    )
    if unit and not factor:
        raise UserError(f"{unit} is not a unit of length. Write 5000 steps, 3 epochs or 2 minutes.")
    value = parse_value(key, number)
    return {key: value * factor if key == "train.minutes" and isinstance(value, float) else value}


def form_keys(config: Config) -> list[str]:
    """Return the settings that have an effect, sorted by group."""
    keys = [key for key in config.settings if config.uses(key) or key == "finetune.base"]
    return sorted(
        set(keys) - {"train.epochs", "train.minutes"},
        key=lambda k: (list(GROUPS).index(section_of(k)), keys.index(k)),
    )


def leading_keys(config: Config, original: Config, named: Collection[str]) -> list[str]:
    """Return the settings that stay unfolded: the main ones, any that were edited, and any in `named`."""
    settings = config.settings

    def is_shown(key: str) -> bool:
        is_usual = settings[key].basic and (key != "finetune.base" or config.finetune is not None)
        return is_usual or key in named or config.get(key) != original.get(key)

    return list(filter(is_shown, form_keys(config)))


def section_of(key: str) -> str:
    return key.partition(".")[0] if "." in key else ""


def assignments_in(text: str, option: str, default: str) -> tuple[list[str], str]:
    """Split a line into key=value pairs, and take out the value of `option`. A value may hold spaces."""
    parts, prefix = re.split(r"\s+(?=[\w.]+=)", text.strip()), f"{option}="
    value = next((part.removeprefix(prefix) for part in parts if part.startswith(prefix)), default)
    return [part for part in parts if part and not part.startswith(prefix)], value
