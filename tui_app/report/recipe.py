"""The shortest command that repeats a run."""

from dataclasses import dataclass
from typing import Any

from engine.config import Config
from engine.config.fields import show
from engine.config.files import load_config
from engine.config.names import BUILT_IN
from engine.errors import UserError
from engine.export.names import ShortNames
from engine.text import shell_quoted
from presets import preset_files


@dataclass(frozen=True)
class Recipe:
    preset: str
    changed: dict[str, tuple[Any, Any]]  # by dotted key: the preset's value, and the run's

    @property
    def assignments(self) -> list[str]:
        return [f"{key}={show(value)}" for key, (_, value) in self.changed.items()]

    @property
    def command(self) -> str:
        options = (word for assignment in self.assignments for word in ("--set", assignment))
        return " ".join(map(shell_quoted, ["nplm-tui", "run", self.preset, *options]))

    def shortened(self, names: ShortNames) -> "Recipe":
        changed = {
            key: (names.value(key, theirs), names.value(key, ours))
            for key, (theirs, ours) in self.changed.items()
        }
        return Recipe(self.preset, changed)


def nearest_recipe(config: Config) -> Recipe | None:
    """From the built-in preset that needs the fewest changes. Changes made during the run are not in it."""
    recipes = []
    for name in preset_files():
        preset = load_config(BUILT_IN + name)
        changed = {key: (preset.get(key), value) for key, value in preset.differences(config).items()}
        if "train.epochs" in changed:  # a run records them as steps, and setting those unsets them
            del changed["train.epochs"]
            changed["train.steps"] = None, config.train.steps
        changed.pop("model.version", None)  # no setting; `_repeats` sees whether the file is still the same
        recipes.append(Recipe(name, {key: values for key, values in changed.items() if config.uses(key)}))
    recipes.sort(key=lambda recipe: len(recipe.changed))
    return next((recipe for recipe in recipes if _repeats(recipe, config)), None)


def _repeats(recipe: Recipe, config: Config) -> bool:
    if not recipe.command.isprintable():  # it could not be copied from the page
        return False
    try:
        result = load_config(BUILT_IN + recipe.preset, recipe.assignments)
    except UserError:
        return False
    return not any(result.uses(key) or config.uses(key) for key in result.differences(config))
