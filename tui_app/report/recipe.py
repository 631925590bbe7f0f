"""The shortest command that repeats a run."""

import shlex
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from engine.config import Config
from engine.config.fields import show
from engine.config.files import load_config
from engine.errors import UserError
from presets import preset_files


@dataclass(frozen=True)
class Recipe:
    preset: str
    changed: dict[str, tuple[Any, Any]]  # by dotted key: the preset's value, and the run's

    @property
    def assignments(self) -> list[str]:
        return [f"{key}={show(value) or 'none'}" for key, (_, value) in self.changed.items()]

    @property
    def command(self) -> str:
        options = (word for assignment in self.assignments for word in ("--set", assignment))
        return shlex.join(["nplm-tui", "run", self.preset, *options])


def nearest_recipe(config: Config) -> Recipe | None:
    """From the built-in preset that needs the fewest changes. Changes made during the run are not in it."""
    recipes = []
    for name in preset_files():
        preset = load_config(name)
        changed = {key: (preset.get(key), value) for key, value in preset.differences(config).items()}
        if "train.epochs" in changed:  # a run records them as steps, and setting those unsets them
            del changed["train.epochs"]
            changed["train.steps"] = None, config.train.steps
        recipes.append(Recipe(name, changed))
    for recipe in sorted(recipes, key=lambda recipe: len(recipe.changed)):
        with suppress(UserError):
            if not load_config(recipe.preset, recipe.assignments).differences(config):
                return recipe
    return None
