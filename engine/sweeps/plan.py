"""Which runs a sweep is made of, and where they live."""

import hashlib
import itertools
import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.config import Config, DataSettings
from engine.config.fields import show
from engine.config.files import parse_value
from engine.errors import UserError
from engine.runs.folder import RunFolder, folder_name

Variants = tuple[tuple[str, dict[str, Any]], ...]
MAX_RUNS = 1000


@dataclass(frozen=True)
class Arm:
    """One variant: a run for each seed."""

    label: str
    settings: dict[str, Any]
    runs: tuple[RunFolder, ...]


def grid(vary: Iterable[str]) -> Variants:
    """Every combination of options such as `model.block_size=1,3,5`."""
    axes: dict[str, list[Any]] = {}
    for option in vary:
        key, equals, listed = (part.strip() for part in option.partition("="))
        if not equals or not listed:
            raise UserError(f"{option} needs values, as in model.block_size=1,3,5.")
        if key in axes:
            raise UserError(f"{key} is varied twice. List all its values once.")
        values = [parse_value(key, text) for text in re.findall(r'(?:\[[^\]]*\]|"[^"]*"|[^,])+', listed)]
        axes[key] = [value for n, value in enumerate(values) if value not in values[:n]]
    if not axes:
        raise UserError("Say what to vary, as in model.block_size=1,3,5.")
    _require_size(math.prod(map(len, axes.values())))
    variants = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return tuple((", ".join(map(_label, settings.items())), settings) for settings in variants)


def _label(setting: tuple[str, Any]) -> str:
    key, value = setting
    shown = show(value).removeprefix(os.path.join(Path.cwd(), ""))  # noqa: PTH118 (it ends in a separator)
    return f"{key.rpartition('.')[2]}={shown or 'none'}"


def _require_size(runs: int) -> None:
    if not 1 <= runs <= MAX_RUNS:
        raise UserError(f"That is {runs:,} runs. A sweep has from 1 to {MAX_RUNS:,}.")


def lay_out(config: Config, name: str, variants: Variants, seeds: int, root: Path) -> tuple[Path, list[Arm]]:
    """Creates the runs that do not exist yet. The same settings and data always give the same folder."""
    _require_size(len(variants) * seeds)
    configs = [config.with_values(settings) for _, settings in variants]
    sources = {each.data.model_dump_json(): each.data for each in configs}
    identity = "".join([*(each.model_dump_json() for each in configs), *map(_digest, sources.values())])
    folder = root / f"{folder_name(name)}-sweep-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
    arms = []
    for number, ((label, settings), each) in enumerate(zip(variants, configs, strict=True), 1):
        runs = []
        for seed in range(each.seed, each.seed + seeds):
            run = RunFolder(folder / f"{number}-{folder_name(label)}-seed{seed}")
            try:
                RunFolder.create(each.with_values({"seed": seed}), run.path)
            except UserError:
                if not run.exists():  # from an earlier start of this sweep, or a parallel one
                    raise
            runs.append(run)
        arms.append(Arm(label, settings, tuple(runs)))
    return folder, arms


def _digest(settings: DataSettings) -> str:
    from engine.data.corpus import load_corpus
    from engine.data.labelled import load_labelled

    return (load_labelled(settings) if settings.kind == "labelled" else load_corpus(settings)).digest
