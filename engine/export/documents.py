"""Writes samples and tables to files, and checks that a file's name suits its format."""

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

# A model is exported as a folder, whose name may not end in one of these. A name like model-v0.2 is fine.
FILE_SUFFIXES = {".gguf", ".onnx", ".safetensors", ".pt", ".pth", ".bin", ".zip", ".tar", ".gz", ".tgz"}
FILE_SUFFIXES |= {".html", ".csv", ".json", ".txt"}
SAMPLE_SUFFIXES = (".txt", ".md", ".csv", ".json")
FORMULA_STARTS = ("=", "+", "-", "@")
SEPARATOR = "\n---\n"  # This goes between samples that may span several lines.
Rows = Iterable[Sequence[object]]


def require_suffix(path: Path, what: str, suffixes: Sequence[str]) -> None:
    """Refuse a name whose suffix is not among `suffixes`. A name with no suffix is accepted."""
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
    """Write a CSV of untrusted text. Excel needs the byte-order mark to read it as UTF-8."""
    write_table(path, [*map(_safe_cell, headings)], ([*map(_safe_cell, row)] for row in rows), "utf-8-sig")


def _safe_cell(cell: object) -> object:
    """Escape control characters, and add an apostrophe if a spreadsheet would run the cell as a formula."""
    if not isinstance(cell, str):
        return cell
    text = visible_with_tabs(cell)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text


def as_text(samples: Sequence[str], is_running_text: bool) -> str:
    return (SEPARATOR if is_running_text or any("\n" in each for each in samples) else "\n").join(samples)


def require_new_file(path: Path) -> None:
    require_suffix(path, "Samples", SAMPLE_SUFFIXES)
    if os.path.lexists(path):
        raise UserError(f"{path} exists already. Give a new name.")


def save_samples(samples: Sequence[str], is_running_text: bool, path: Path) -> None:
    _save(path, as_text(samples, is_running_text), list(samples), ["text"], ([each] for each in samples))


def save_by_category(samples: Sequence[Sample], path: Path) -> None:
    grouped = {name: [each.text for each in group] for name, group in groupby(samples, lambda s: s.prompt)}
    rows = ([each.prompt, each.text] for each in samples)
    _save(path, as_text([each.shown for each in samples], False), grouped, ["category", "text"], rows)


def _save(path: Path, text: str, value: object, headings: list[str], rows: Iterable[list[str]]) -> None:
    """Write `rows` as CSV, `value` as JSON, or `text`, according to the file's suffix."""
    require_new_file(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        if path.suffix.lower() == ".csv":
            write_text_table(partial, headings, rows)
        elif path.suffix.lower() == ".json":
            partial.write_text(json.dumps(value, indent=2) + "\n", "utf-8")
        else:
            partial.write_text(visible_with_tabs(text) + "\n", "utf-8")
