"""sweep.json: what each run in a sweep's folder was planned to be, and the rows of the latest command."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from engine.atomic import write_text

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
    # These two also cover earlier commands, whose runs a later one may want again.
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
        """A sweep may gain or lose a setting to vary. One over other settings asks another question."""
        return set(self.varied) <= set(varied) or set(self.varied) >= set(varied)


def remove_if_no_runs(folder: Path) -> None:
    if folder.is_dir() and [path.name for path in folder.iterdir()] == [FILE_NAME]:
        (folder / FILE_NAME).unlink()
        folder.rmdir()
