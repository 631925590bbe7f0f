"""Decide which runs make up a sweep, and which folder each of them uses."""

import hashlib
import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from engine.atomic import write_text
from engine.config import Config
from engine.errors import UserError, explain_or_raise
from engine.events import DataNotes, Notice, Working
from engine.job import Job
from engine.runs.folder import RunFolder, folder_name
from engine.sweeps.identity import Recipe, Recipes, is_as_planned
from engine.sweeps.plan import VariantRuns, Variants, require_size
from engine.user_code.consent import require_trust

FILE_NAME = "sweep.json"


class RecordedRow(BaseModel):
    label: str
    settings: dict[str, Any]
    val_digest: str
    runs: list[str]  # the names of their folders, in the order of their seeds


class SweepRecord(BaseModel):
    name: str = ""
    seeds: int = 1
    rows: list[RecordedRow] = []
    # These two fields also cover earlier commands, because a later command may reuse their runs.
    varied: list[str] = []
    fingerprints: dict[str, str] = {}  # by the name of the run's folder

    @classmethod
    def read(cls, folder: Path) -> "SweepRecord":
        """A missing or damaged record reads as an empty one. Repeating the sweep writes it again."""
        try:
            return cls.model_validate_json((folder / FILE_NAME).read_bytes())
        except (FileNotFoundError, ValidationError):
            return cls()

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        write_text(folder / FILE_NAME, self.model_dump_json(indent=2) + "\n")

    def is_continued_by(self, varied: Collection[str]) -> bool:
        """Return whether `varied` only adds settings to this sweep, or only drops some."""
        return set(self.varied) <= set(varied) or set(self.varied) >= set(varied)


def remove_if_no_runs(folder: Path) -> None:
    if folder.is_dir() and [path.name for path in folder.iterdir()] == [FILE_NAME]:
        (folder / FILE_NAME).unlink()
        folder.rmdir()


@dataclass
class Slot:
    """A variant's place in the sweep: a run for each seed, or the reason why it has none."""

    label: str
    settings: dict[str, Any]
    recipe: Recipe | None = None
    refusal: str | None = None
    runs: dict[int, RunFolder] = field(default_factory=dict)  # by seed

    def variant_runs(self, failures: Mapping[Path, str]) -> VariantRuns:
        runs = tuple(run for run in self.runs.values() if run.path not in failures)
        errors = (failures[run.path] for run in self.runs.values() if run.path in failures)
        val_digest = self.recipe.data.val_digest if self.recipe else ""
        return VariantRuns(self.label, self.settings, runs, val_digest, next(errors, self.refusal))

    def recorded(self) -> RecordedRow:
        variant = self.variant_runs({})
        names = [run.path.name for run in variant.runs]
        return RecordedRow(
            label=self.label, settings=self.settings, val_digest=variant.val_digest, runs=names
        )

    def altered_runs(self) -> list[RunFolder]:
        recipe = self.recipe
        return [run for seed, run in self.runs.items() if recipe and not is_as_planned(run, recipe, seed)]


def lay_out(
    config: Config, name: str, variants: Variants, seeds: int, root: Path
) -> Job[tuple[Path | None, list[Slot]]]:
    """Find the runs that an earlier sweep under `root` has already made, and create the others.

    Return the sweep's folder and its slots. The folder is None if every variant is refused.
    """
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
            require_trust(slot.recipe.config.model)  # Untrusted code stops the whole sweep.
            yield DataNotes(slot.recipe.data.notes)
    if not any(slot.recipe for slot in slots):
        return None, slots
    for slot in slots:
        if slot.refusal:
            yield Notice(f"Going on without {slot.label}: {slot.refusal}")

    varied = {key for slot in slots for key in slot.settings} - {"seed"}
    members = _members(slots, seeds)
    folder = _choose_folder(root, name, slots, varied, {member.fingerprint for member in members})
    earlier = SweepRecord.read(folder)
    fingerprints = yield from _assign_runs(members, folder, earlier.fingerprints)
    rows = [slot.recorded() for slot in slots if slot.recipe]
    all_varied = sorted(varied.union(earlier.varied))
    # The record is written first, so that it lists every run that exists.
    SweepRecord(name=name, seeds=seeds, rows=rows, varied=all_varied, fingerprints=fingerprints).write(folder)
    for member in members:
        _create(member.slot.runs[member.seed], member.recipe.for_seed(member.seed))
    return folder, slots


@dataclass(frozen=True)
class _Member:
    """One run that the sweep needs."""

    slot: Slot
    recipe: Recipe
    seed: int
    name: str  # the folder name to use if the run does not exist yet
    fingerprint: str


def _members(slots: list[Slot], seeds: int) -> list[_Member]:
    members = []
    for number, slot in enumerate(slots, 1):
        if recipe := slot.recipe:
            for seed in range(recipe.config.seed, recipe.config.seed + seeds):
                name = f"{number}-{folder_name(slot.label)}-seed{seed}"
                members.append(_Member(slot, recipe, seed, name, recipe.fingerprint(seed)))
    return members


def _choose_folder(root: Path, name: str, slots: list[Slot], varied: set[str], wanted: set[str]) -> Path:
    """Return the earlier sweep's folder that holds the most `wanted` fingerprints, or else a new folder."""

    def reusable_runs(folder: Path) -> int:
        record = SweepRecord.read(folder)
        if not record.is_continued_by(varied):
            return 0
        return len(wanted & {each for run, each in record.fingerprints.items() if (folder / run).is_dir()})

    prefix = f"{folder_name(name)}-sweep-"
    identity = "\n".join(slot.recipe.identity if slot.recipe else "" for slot in slots)
    own = root / (prefix + hashlib.sha256(identity.encode()).hexdigest()[:8])
    earlier = sorted(folder for folder in root.glob(f"{prefix}*") if folder.is_dir())
    return max([own, *earlier], key=reusable_runs)  # a tie goes to the first


def _assign_runs(members: list[_Member], folder: Path, earlier: Mapping[str, str]) -> Job[dict[str, str]]:
    """Give each member its existing run, or a free folder name. Return the fingerprint of each folder."""
    fingerprints, taken = dict(earlier), set()
    for member in members:
        known = [name for name, fingerprint in earlier.items() if fingerprint == member.fingerprint]
        spare = (f"{member.name}-{attempt}" for attempt in itertools.count(2))
        for name in itertools.chain(known, [member.name], spare):
            if name in taken or fingerprints.get(name, member.fingerprint) != member.fingerprint:
                continue
            taken.add(name)
            run = RunFolder(folder / name)
            if not run.exists() or is_as_planned(run, member.recipe, member.seed):
                break
            yield Notice(
                f"{run.path} is no longer what the sweep planned. It is kept, and another run replaces it."
            )
        fingerprints[name] = member.fingerprint
        member.slot.runs[member.seed] = run
    return fingerprints


def _create(run: RunFolder, config: Config) -> None:
    try:
        RunFolder.create(config, run.path)
    except UserError:
        if not run.exists():  # An earlier or parallel start of this sweep may have created it.
            raise
    if not run.is_locked():
        run.stop_file.unlink(missing_ok=True)  # Repeating the sweep cancels a request to stop.
