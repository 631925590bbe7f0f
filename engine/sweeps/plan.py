"""Parse `--vary` options into a sweep's variants, which are the combinations of settings that it compares."""

import itertools
import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from engine.config import Config
from engine.config.families import AMBIGUOUS, DECLARATIONS
from engine.config.fields import show
from engine.config.files import parse_value
from engine.config.root import merged, validated
from engine.errors import UserError
from engine.runs.folder import RunFolder

Variants = tuple[tuple[str, dict[str, Any]], ...]  # Each is a label, and its settings by dotted key.
AS_IT_IS: Variants = (("as it is", {}),)  # a sweep that varies only the seed
MAX_RUNS = 1000


@dataclass(frozen=True)
class VariantRuns:
    """One variant of a sweep, with a run for each seed."""

    label: str
    settings: dict[str, Any]
    runs: tuple[RunFolder, ...]
    val_digest: str = ""  # a hash of the validation text, where that is known
    error: str | None = None  # why some or all of its runs are missing


def grid(vary: Iterable[str], folder: Path = Path()) -> Variants:
    """Return every combination of options such as `model.block_size=1,3,5`. Paths start at `folder`."""
    axes: dict[str, list[Any]] = {}
    for option in vary:
        key, equals, listed = (part.strip() for part in option.partition("="))
        if not equals or not listed:
            raise UserError(f"{option} needs values, as in model.block_size=1,3,5.")
        if key in axes:
            raise UserError(f"{key} is varied twice. List all its values once.")
        texts = re.findall(r'(?:\[[^\]]*\]|"[^"]*"|[^,])+', listed)
        values = [parse_value(key, text, folder) for text in texts]
        for value in values:
            _refuse_typo(key, value)
        axes[key] = [value for n, value in enumerate(values) if value not in values[:n]]
    if not axes:
        raise UserError("Say what to vary, as in model.block_size=1,3,5, or ask for several seeds.")
    require_size(math.prod(map(len, axes.values())))
    variants = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return tuple(
        (", ".join(_label(key, value, folder) for key, value in settings.items()), settings)
        for settings in variants
    )


def _refuse_typo(key: str, value: Any) -> None:
    """Refuse a mistyped value. One that is too large, or clashes with a setting, fails only its variant."""
    is_ambiguous = (name := key.removeprefix("model.")) in AMBIGUOUS  # Several model types have it.
    families = [{"model": {"type": family}} for family in DECLARATIONS[name]] if is_ambiguous else [{}]
    readings = [merged(family, {key: value}) for family in families]
    if all(map(_has_typo, readings)):
        validated(readings[-1])  # This raises a UserError that explains the typo.


def _has_typo(tables: dict[str, Any]) -> bool:
    try:
        Config.model_validate(tables)
    except ValidationError as error:
        kinds = {problem["type"] for problem in error.errors()}
        return bool(kinds - {"less_than_equal", "value_error"})  # A value_error is a clash of settings.
    return False


def is_compatible(config: Config, settings: dict[str, Any]) -> bool:
    try:
        config.with_values(settings)
    except UserError:
        return False
    return True


def _label(key: str, value: Any, folder: Path) -> str:
    shown = show(value).removeprefix(os.path.join(folder.resolve(), ""))  # noqa: PTH118 (ends in a separator)
    return f"{key.rpartition('.')[2]}={shown or 'none'}"


def require_size(runs: int) -> None:
    if not 1 <= runs <= MAX_RUNS:
        raise UserError(f"That is {runs:,} runs. A sweep has from 1 to {MAX_RUNS:,}.")
