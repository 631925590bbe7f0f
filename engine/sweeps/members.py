"""Which runs a sweep is made of, and where they live."""

import hashlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from engine.config import Config
from engine.errors import UserError, explain_or_raise
from engine.events import DataNotes, Notice, Working
from engine.job import Job
from engine.runs.folder import RunFolder, folder_name
from engine.sweeps.identity import Recipe, Recipes, is_as_planned
from engine.sweeps.plan import Arm, Variants, require_size


@dataclass
class Slot:
    """A variant's place in the sweep: a run for each seed, or the reason why it has none."""

    label: str
    settings: dict[str, Any]
    recipe: Recipe | None = None
    refusal: str | None = None
    runs: dict[int, RunFolder] = field(default_factory=dict)  # by seed

    def arm(self, failures: Mapping[Path, str]) -> Arm:
        """Without the runs that have failed."""
        runs = tuple(run for run in self.runs.values() if run.path not in failures)
        errors = (failures[run.path] for run in self.runs.values() if run.path in failures)
        val_digest = self.recipe.data.val_digest if self.recipe else ""
        return Arm(self.label, self.settings, runs, val_digest, next(errors, self.refusal))

    def altered_runs(self) -> list[RunFolder]:
        recipe = self.recipe
        return [run for seed, run in self.runs.items() if recipe and not is_as_planned(run, recipe, seed)]


def lay_out(
    config: Config, name: str, variants: Variants, seeds: int, root: Path
) -> Job[tuple[Path, list[Slot]]]:
    """Creates the runs that do not exist yet. The same settings, data and base give the same folder."""
    require_size(len(variants) * seeds)
    slots = [Slot(label, settings) for label, settings in variants]
    recipes = Recipes(config)
    for slot in slots:
        yield Working("planning the sweep")
        try:
            slot.recipe = recipes.of(slot.settings)
        except Exception as error:
            slot.refusal = explain_or_raise(error)
        else:
            yield DataNotes(slot.recipe.data.notes)
    identity = "\n".join(slot.recipe.identity if slot.recipe else "" for slot in slots)
    folder = root / f"{folder_name(name)}-sweep-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
    for number, slot in enumerate(slots, 1):
        if slot.refusal and any(other.recipe for other in slots):
            yield Notice(f"Going on without {slot.label}: {slot.refusal}")
        if recipe := slot.recipe:
            for seed in range(recipe.config.seed, recipe.config.seed + seeds):
                path = folder / f"{number}-{folder_name(slot.label)}-seed{seed}"
                slot.runs[seed] = yield from _member(path, recipe, seed)
    return folder, slots


def _member(path: Path, recipe: Recipe, seed: int) -> Job[RunFolder]:
    """The run at `path`. If that has become another experiment, one beside it takes its place."""
    run, attempts = RunFolder(path), itertools.count(2)
    while run.exists() and not is_as_planned(run, recipe, seed):
        yield Notice(
            f"{run.path} is no longer what the sweep planned. It is kept, and another run replaces it."
        )
        run = RunFolder(path.with_name(f"{path.name}-{next(attempts)}"))
    try:
        RunFolder.create(recipe.config.with_values({"seed": seed}), run.path)
    except UserError:
        if not run.exists():  # from an earlier start of this sweep, or a parallel one
            raise
    if not run.is_locked():
        run.stop_file.unlink(missing_ok=True)  # to repeat the sweep is to go on with it
    return run
