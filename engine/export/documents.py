"""Samples in a file of their own."""

import csv
import json
import os
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path

from engine.atomic import replacing
from engine.errors import UserError
from engine.events import Sample
from engine.text import visible_with_tabs

# Any other dot in a folder's name is harmless, as in model-v0.2.
FILE_SUFFIXES = {".gguf", ".onnx", ".safetensors", ".pt", ".pth", ".bin", ".zip", ".tar", ".gz", ".tgz"}
FORMULA_STARTS = ("=", "+", "-", "@")
Rows = Iterable[Sequence[object]]
SEPARATOR = "\n---\n"
SUFFIXES = (".txt", ".md", ".csv", ".json")


FILE_SUFFIXES |= {".html", ".csv", ".json", ".txt"}


def require_suffix(path: Path, what: str, suffixes: Sequence[str]) -> None:
    """A name without any suffix promises no format, and passes."""
    if path.suffix and path.suffix.lower() not in suffixes:
        *others, last = suffixes
        raise UserError(
            f"{what} cannot be written as {path.suffix}. "
            f"Give a name that ends in {', '.join(others)} or {last}."
        )


def require_folder_name(path: Path) -> None:
    if path.suffix.lower() in FILE_SUFFIXES and not path.is_dir():
        raise UserError(
            f"An export is a folder, and {path.name} is the name of a file. "
            f"Give a name without {path.suffix}, and choose the format with --format."
        )


def write_table(path: Path, headings: Sequence[object], rows: Rows, encoding: str = "utf-8") -> None:
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file)
        writer.writerow(headings)
        writer.writerows(rows)


def write_text_table(path: Path, headings: Sequence[object], rows: Rows) -> None:
    """For anyone's text. Without a byte-order mark, Excel takes the file for the local code page."""
    write_table(path, [*map(_as_text, headings)], ([*map(_as_text, row)] for row in rows), "utf-8-sig")


def _as_text(cell: object) -> object:
    """Control characters are spelled out, and an apostrophe keeps a spreadsheet from running a formula."""
    if not isinstance(cell, str):
        return cell
    text = visible_with_tabs(cell)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text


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
