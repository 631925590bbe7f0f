"""Samples in a file of their own."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from engine.errors import UserError
from engine.export.tables import write_text_table
from engine.runs.atomic import replacing

SEPARATOR = "\n---\n"


def as_text(samples: Sequence[str], is_running_text: bool) -> str:
    """One a line, if each is one line."""
    return (SEPARATOR if is_running_text or any("\n" in each for each in samples) else "\n").join(samples)


def require_new_file(path: Path) -> None:
    if os.path.lexists(path):
        raise UserError(f"{path} exists already. Give a new name.")


def save_samples(samples: Sequence[str], is_running_text: bool, path: Path) -> None:
    require_new_file(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        if path.suffix.lower() == ".csv":
            write_text_table(partial, ["text"], ([each] for each in samples))
        elif path.suffix.lower() == ".json":
            partial.write_text(json.dumps(list(samples), indent=2) + "\n", "utf-8")
        else:
            partial.write_text(as_text(samples, is_running_text) + "\n", "utf-8", "backslashreplace")
