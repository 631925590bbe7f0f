"""Identify all that the results of a variant (one combination of settings) depend on, to reuse its runs."""

import hashlib
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from engine.config import Config
from engine.config.files import load_base_recipe
from engine.config.finetune import FinetuneSettings
from engine.config.places import without_places
from engine.data.loading import load_data
from engine.errors import UserError
from engine.pretrained import is_hub_model
from engine.runs.checkpoint import read_header
from engine.runs.choice import choose_checkpoint
from engine.runs.continuing import is_incidental
from engine.runs.folder import RunFolder, is_export
from presets import preset_files

MODEL_FILE_ENDINGS = (".json", ".safetensors", ".bin")


@dataclass(frozen=True)
class DataFacts:
    digest: str
    val_digest: str  # of the validation text alone; empty for labelled data
    notes: tuple[str, ...]  # what loading the data has to tell the user


@dataclass(frozen=True)
class Recipe:
    """A variant's config, with current digests of its data and of its base, the model that it fine-tunes."""

    config: Config
    varied: frozenset[str]  # the settings that this variant sets
    data: DataFacts
    base_digest: str

    @property
    def identity(self) -> str:
        # Defaults are left out, so that a release with a new setting can still continue an older sweep.
        return self.config.model_dump_json(exclude_defaults=True) + self.data.digest + self.base_digest

    def for_seed(self, seed: int) -> Config:
        return self.config.with_values({"seed": seed})

    def fingerprint(self, seed: int) -> str:
        """Return a hash of the experiment. It is the same in any sweep, and after its files are moved."""
        portable = replace(self, config=without_places(self.for_seed(seed)))
        return hashlib.sha256(portable.identity.encode()).hexdigest()[:16]


class Recipes:
    """Builds the recipes of one sweep, reading any data or base that its variants share only once."""

    def __init__(self, common: Config) -> None:
        self._common = common
        self._data: dict[str, DataFacts] = {}
        self._base_digest = cache(_base_digest)

    def of(self, settings: dict[str, Any]) -> Recipe:
        config = self._common.with_values(settings)
        if overruled := sorted(settings.keys() & config.decided_by_base):
            raise UserError(f"The base decides {', '.join(overruled)}, so varying it would change nothing.")
        key = config.model_dump_json(include={"data", "finetune"})
        if key not in self._data:
            self._data[key] = _data_facts(config)
        return Recipe(config, frozenset(settings), self._data[key], self._base_digest(config.finetune))


def _data_facts(config: Config) -> DataFacts:
    data = load_data(config)
    return DataFacts(data.digest, data.val_digest(), data.notes)


def _base_digest(finetune: FinetuneSettings | None) -> str:
    """Return a text that changes when the base model does. A hub model needs none: its name identifies it."""
    if finetune is None or (source := finetune.base) == "none" or source.startswith("hf:"):
        return ""
    path = Path(source)
    if source in preset_files() or path.is_file():
        preset = load_base_recipe(source)
        return without_places(preset).model_dump_json() + load_data(preset).digest
    if is_hub_model(source) or is_export(path):
        files = sorted(file for file in path.glob("*") if file.suffix in MODEL_FILE_ENDINGS)
    else:
        run = RunFolder(path)
        files = [run.checkpoint_file(choose_checkpoint(run, finetune.checkpoint)[0])]
    return "".join(_file_digest(file) for file in files if file.is_file())


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_as_planned(run: RunFolder, recipe: Recipe, seed: int) -> bool:
    """Return False if the run was resumed with other settings, or can no longer be read."""
    planned = recipe.for_seed(seed)
    try:
        run.status()  # raises if it is damaged
        if run.has_begun():  # The checkpoint says what was trained, even if config.toml was edited.
            header = read_header(run.checkpoint_file())
            actual, data_digest = header.config, header.data_digest
        else:
            actual, data_digest = run.config(), recipe.data.digest
    except UserError:
        return False
    differing = set(without_places(planned).differences(without_places(actual)))
    differing -= filled_in_settings(planned)
    return (
        all(is_incidental(key, recipe.config) and key not in recipe.varied for key in differing)
        and actual.changes == planned.changes
        and data_digest == recipe.data.digest
    )


def filled_in_settings(planned: Config) -> frozenset[str]:
    """Return the settings that a run fills in by itself, before its first step."""
    timed = planned.train.minutes or planned.train.epochs
    return planned.decided_by_base | ({"train.steps", "train.epochs", "train.minutes"} if timed else set())
