"""Samples in a file of their own."""

import json
import os
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path

from engine.atomic import replacing
from engine.errors import UserError
from engine.events import Sample
from engine.export.suffixes import require_suffix
from engine.export.tables import write_text_table
from engine.text import visible_with_tabs

SEPARATOR = "\n---\n"
SUFFIXES = (".txt", ".md", ".csv", ".json")


def as_text(samples: Sequence[str], is_running_text: bool) -> str:
    """One a line, if each is one line."""
    return (SEPARATOR if is_running_text or any("\n" in each for each in samples) else "\n").join(samples)


def require_new_file(path: Path) -> None:
    require_suffix(path, "Samples", SUFFIXES)
    if os.path.lexists(path):
        raise UserError(f"{path} exists already. Give a new name.")


def save_samples(samples: Sequence[str], is_running_text: bool, path: Path) -> None:
    _save(path, as_text(samples, is_running_text), list(samples), ["text"], ([each] for each in samples))


def save_by_category(samples: Sequence[Sample], path: Path) -> None:
    grouped = {name: [each.text for each in group] for name, group in groupby(samples, lambda s: s.prompt)}
    rows = ([each.prompt, each.text] for each in samples)
    _save(path, as_text([each.shown for each in samples], False), grouped, ["category", "text"], rows)


def _save(path: Path, text: str, value: object, headings: list[str], rows: Iterable[list[str]]) -> None:
    """In the form that the file's name asks for."""
    require_new_file(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        if path.suffix.lower() == ".csv":
            write_text_table(partial, headings, rows)
        elif path.suffix.lower() == ".json":
            partial.write_text(json.dumps(value, indent=2) + "\n", "utf-8")
        else:
            partial.write_text(visible_with_tabs(text) + "\n", "utf-8")
