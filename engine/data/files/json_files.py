"""Converts JSON arrays, lines of JSON strings and Parquet files to plain tables."""

import json
from itertools import islice
from pathlib import Path

from engine.data.files.delimiters import JSON_SUFFIXES
from engine.data.files.formats import as_csv, as_json_lines, is_nested, json_cell, parsed_json
from engine.data.files.reading import Document, require_size
from engine.errors import UserError
from engine.text import first_few


def from_json(document: Document, array: str | None) -> Document:
    """Convert a JSON array to a table, and leave other files alone. `array` chooses among several arrays."""
    top = [line.strip() for line in islice(filter(str.strip, document.lines()), 5)]
    named_json = document.ending == ".json"
    # A .json file is meant as JSON even if it starts with a comment or a Markdown fence.
    first = next((line for line in top[: 5 if named_json else 1] if line.startswith(("[", "{"))), "")
    if not first.startswith(("[", "{") if named_json else "["):
        return document
    try:
        value = json.loads("".join(document.chunks))
    except (ValueError, RecursionError) as error:
        is_json_lines = parsed_json(top[0]) is not None or (first != "{" and first.startswith("{"))
        if named_json and not is_json_lines:
            raise UserError(f"{document.path} is not valid JSON: {error}.") from None
        return document
    if isinstance(value, dict):
        value = _array_in(document.path, value, array)
    if not any(map(is_nested, value)):
        return as_csv(document.path, ([json_cell(entry)] for entry in value))
    if all(isinstance(entry, dict | list) for entry in value):
        return as_json_lines(document.path, value)
    raise UserError(f"{document.path} should hold one JSON array, either of texts or of objects.")


def from_json_strings(document: Document) -> Document:
    """Convert JSON Lines of strings, or of lists of strings, to one column. Other files are unchanged."""
    if document.ending not in JSON_SUFFIXES or document.delimiter:
        return document
    first, second = [*islice(filter(str.strip, document.lines()), 2), "", ""][:2]
    if not second or not _is_text(parsed_json(first)):  # A lone list of strings is for `from_json`.
        return document
    rows = []
    for number, line in enumerate(document.lines(), 1):
        value = parsed_json(line) if line.strip() else ""
        if not _is_text(value):
            raise UserError(
                f"{document.path}, line {number:,} is not a JSON string, as the lines above it are. "
                'To take whole lines as they are spelt, set data.delimiter = "none".'
            )
        rows.append([json_cell(value)])
    return as_csv(document.path, rows)


def read_parquet(path: Path, data: bytes, kind: str) -> Document:
    import pyarrow
    from pyarrow import parquet

    rows, size = [], 0
    try:
        for batch in parquet.ParquetFile(pyarrow.BufferReader(data)).iter_batches(4096):
            size += batch.nbytes
            require_size(path, size, kind)  # A small file can unpack to any size.
            rows += batch.to_pylist()
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{path} cannot be read as a Parquet file: {str(error).rstrip('.')}.") from None
    return as_json_lines(path, rows)


def _array_in(path: Path, fields: dict[str, object], name: str | None) -> list[object]:
    arrays = {key: value for key, value in fields.items() if isinstance(value, list)}
    if not arrays:
        raise UserError(f"{path} should hold one JSON array, either of texts or of objects.")
    if name is not None and name in arrays:
        return arrays[name]
    longest = max(arrays, key=lambda key: len(arrays[key]))
    if len(arrays) > 1:
        raise UserError(
            f"{path} has the arrays {first_few(list(map(repr, arrays)), 12)}. "
            f"Choose one, as with data.sheet = {json.dumps(longest, ensure_ascii=False)}."
        )
    return arrays[longest]


def _is_text(value: object) -> bool:
    return isinstance(value, str | list) and not is_nested(value)
