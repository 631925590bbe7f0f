"""Finds a run's moved data and checks its hash. Also saves `Seen`, the hashes of a model's training data."""

import filecmp
import os
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel
from safetensors import safe_open
from safetensors.numpy import save

from engine.atomic import replacing
from engine.config import Config
from engine.config.files import SOURCE_KEYS
from engine.config.places import has_same_name, with_paths
from engine.data.files.folders import is_missing
from engine.data.loading import Data, load_data
from engine.data.overlap import Hashes
from engine.data.seen import DataFacts, Seen, TrainingSet
from engine.data.sources import DataChangedError
from engine.errors import UserError
from engine.events import DataNotes
from engine.job import Job
from engine.runs.checkpoint import HEADER_KEY, UNREADABLE, Header, read_header
from engine.runs.folder import RunFolder, is_export, moved_files
from engine.text import shell_quoted

OTHER_PYTHON = (
    "This run is of format 1, which did not keep its copy of python-docs, so it goes on with this Python's. "
    "The two differ a little, and so may its losses."
)


def relocatable(config: Config) -> tuple[str, ...]:
    """Return the settings that locate the run's files. They may change, as hashes verify the contents."""
    keys = (*SOURCE_KEYS, "data.encoding")
    return (*keys, "finetune.base") if config.lora_rank else keys


def relocated(config: Config, run: RunFolder) -> Config:
    """Return a checkpoint's config, with each path updated to where the file is now."""
    with suppress(UserError):
        written = run.written_config()
        places = moved_files(config, written) | {key: written.get(key) for key in relocatable(config)}
        moved = with_paths(config, places)
        if _is_other_data(moved, config, run):
            return with_paths(moved, {key: config.get(key) for key in SOURCE_KEYS})
        return moved
    return config


def _is_other_data(moved: Config, original: Config, run: RunFolder) -> bool:
    """Detect a moved run whose new data path leads to a different file with the same name."""
    pairs = [(original.get(key), moved.get(key)) for key in SOURCE_KEYS]
    changed = [(old, new) for old, new in pairs if old != new]
    if any(is_missing(old) or not has_same_name(old, new) for old, new in changed):
        return False
    if all(_are_equal_files(old, new) for old, new in changed):
        return False
    header = read_header(run.checkpoint_file())
    with suppress(UserError):
        return load_data(moved, header.manifest).digest != header.data_digest
    return True


def _are_equal_files(first: str, second: str) -> bool:
    return all(map(os.path.isfile, (first, second))) and filecmp.cmp(first, second)


def require_data(config: Config, run: RunFolder) -> None:
    for key in SOURCE_KEYS:
        if is_missing(source := config.get(key)) and is_export(run.path):
            raise UserError(f"To score an export, put its data in the working folder: {source}")
        if is_missing(source):
            raise UserError(
                f"{source} no longer exists, so the run cannot go on or be scored. Sampling still works. "
                f"If it has moved: nplm-tui resume {shell_quoted(run.path)} --set {key}=PATH"
            )


def data_of(config: Config, header: Header) -> Job[Data]:
    """Load a checkpoint's data, and refuse it if it has changed. Pass `config` through `relocated` first."""
    data = load_data(config, header.manifest)
    if data.digest == header.data_digest:
        return data
    if (
        header.manifest.python_docs is None
        and config.data.source == header.config.data.source == "python-docs"
    ):
        yield DataNotes((OTHER_PYTHON,))
        text = data.manifest.python_docs or ""
        if known := header.tokenizer.get("characters"):
            text = "".join(c for c in text if c in known or c == "\n")
        return load_data(config, data.manifest.model_copy(update={"python_docs": text}))
    if Path(config.data.source).name != Path(header.config.data.source).name:
        raise DataChangedError(
            f"{config.data.source} is not the data that this run started with, which was "
            f"{Path(header.config.data.source).name}."
        )
    raise DataChangedError(
        f"{config.data.source} has changed since this run started, so the run cannot go on or be scored. "
        "Sampling still works. If the original is elsewhere: resume --set data.source=PATH"
    )


class _Header(BaseModel):
    sets: list[DataFacts]
    unknown: tuple[str, ...]  # Data that was trained on but left no hashes, and has since changed or gone.


def write_seen(path: Path, seen: Seen) -> None:
    arrays: dict[str, Hashes] = {}
    for number, each in enumerate(seen.sets):
        arrays |= {f"{number}/lines": each.lines, f"{number}/passages": each.passages}
    header = _Header(sets=[each.facts for each in seen.sets], unknown=seen.unknown)
    with replacing(path) as partial:
        partial.write_bytes(save(arrays, {HEADER_KEY: header.model_dump_json()}))


def read_seen(path: Path) -> Seen | None:
    """Read seen.hashes. Return None if it is damaged, or missing as in exports and run formats 1 to 3."""
    if not path.is_file():
        return None
    try:
        with safe_open(path, "numpy") as file:
            header = _Header.model_validate_json(file.metadata()[HEADER_KEY])
            sets = tuple(
                TrainingSet(facts, file.get_tensor(f"{number}/lines"), file.get_tensor(f"{number}/passages"))
                for number, facts in enumerate(header.sets)
            )
    except UNREADABLE:
        return None
    return Seen(sets, header.unknown)
