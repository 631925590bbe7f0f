"""The notes that a sweep's runs met in their data. Some arise only as a run opens, perhaps in a helper."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

FILE_NAME = "notes.jsonl"


def keep_notes(sweep_dir: Path, notes: Iterable[str]) -> None:
    known = kept_notes(sweep_dir)
    if lines := "".join(json.dumps(note) + "\n" for note in notes if note not in known):
        with (sweep_dir / FILE_NAME).open("a", encoding="utf-8") as file:
            file.write(lines)


def kept_notes(sweep_dir: Path) -> tuple[str, ...]:
    notes = []
    with suppress(FileNotFoundError):
        for line in (sweep_dir / FILE_NAME).read_bytes().splitlines():
            with suppress(ValueError):  # a kill may have cut it short
                notes.append(str(json.loads(line)))
    return tuple(notes)
