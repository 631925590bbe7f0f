"""Changing the settings of a run that has started."""

from collections.abc import Mapping
from typing import Any

from engine.config import Config
from engine.config.root import SETTINGS, require_used
from engine.errors import UserError
from engine.runs.relocation import RELOCATABLE


def continued(config: Config, step: int, values: Mapping[str, Any]) -> tuple[Config, dict[str, Any]]:
    """The config with those of `values` that only say where and how it runs, and the others that differ."""
    current = config.at(step)
    asked = current.with_values(values)
    require_used(values, [asked])
    wanted = current.differences(asked)
    elsewhere = {k: v for k, v in wanted.items() if SETTINGS[k].when == "resume" or k in RELOCATABLE}
    return config.with_values(elsewhere), {key: v for key, v in wanted.items() if key not in elsewhere}


def with_live_change(config: Config, step: int, values: Mapping[str, Any]) -> Config:
    for key in values:
        if SETTINGS[key].when != "live":
            raise UserError(f"{key} cannot change during a run. Start a new run with it.")
    if values.get("train.steps", step) < step:
        raise UserError(f"train.steps must be at least {step:,}: that many are done.")
    return config.changed(step, values) if values else config
