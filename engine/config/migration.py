"""Converting the settings of a run in an older format to current settings that mean the same."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from engine.config.data import BUILT_IN_SOURCES, DataSettings
from engine.config.fields import describe
from engine.errors import UserError

FORMAT_VERSION = 4  # This is the version of the run folder's format.


def migrated(tables: Mapping[str, Any], version: int) -> dict[str, Any]:
    for migration in (_from_format_1, _from_format_2, _from_format_3)[max(0, version - 1) :]:
        tables = migration(tables)
    return dict(tables)


def _from_format_1(tables: Mapping[str, Any]) -> dict[str, Any]:
    """Turn off each way of cleaning or checking the data that was added after format 1."""
    data, finetune = tables.get("data", {}), tables.get("finetune")
    if not isinstance(data, dict):
        return dict(tables)  # Validation will refuse it.
    kind, separate = data.get("kind", "lines"), [data.get("val_source"), data.get("test_source")]
    explicit: dict[str, Any] = {"stratify": False}
    if any(source not in (None, *BUILT_IN_SOURCES) for source in (data.get("source"), *separate)):
        explicit |= {"files": "all", "verbatim": True, "items": "lines", "line_breaks": "space"}
        if data.get("header") is None:
            explicit["header"] = False
    if finetune is not None or any(separate):
        explicit["allow_overlap"] = True
    if data.get("tokenizer", "char") != "char":
        explicit |= {"special_tokens": False, "max_unknown": 1.0}
    for key, declared in describe(DataSettings, "data.").items():
        if kind not in declared.only.get("data.kind", (kind,)):
            explicit.pop(key.removeprefix("data."), None)  # The setting does not apply to this kind of data.
    result = {**tables, "data": data | explicit}
    if isinstance(finetune, dict):
        result["finetune"] = {"checkpoint": "latest", "prepare_text": False, "answers": "mixed"} | finetune
    return result


def _from_format_2(tables: Mapping[str, Any]) -> dict[str, Any]:
    """Drop `layers`, `norm` and `activation`. Every run recorded them, but only a GPT used them."""
    model = tables.get("model")
    if not isinstance(model, dict) or model.get("type") == "gpt":
        return dict(tables)
    kept = {name: value for name, value in model.items() if name not in ("layers", "norm", "activation")}
    return {**tables, "model": kept}


def _from_format_3(tables: Mapping[str, Any]) -> dict[str, Any]:
    """Mark the run, so that its data files are still read by the rules that it started with."""
    data = tables.get("data", {})
    if not isinstance(data, dict):
        return dict(tables)  # Validation will refuse it.
    return {**tables, "data": data | {"read_as_format": 3}}


def require_known_format(version: object, path: Path) -> None:
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by nplm-tui.")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} is from a newer nplm-tui (format {version}; this reads {FORMAT_VERSION}). Upgrade it."
        )
