"""The file in which a run keeps the record of all that its weights have trained on."""

from pathlib import Path

from pydantic import BaseModel
from safetensors import safe_open
from safetensors.numpy import save

from engine.atomic import replacing
from engine.data.overlap import Hashes
from engine.data.seen import DataFacts, Seen, TrainingSet
from engine.runs.checkpoint import HEADER_KEY, UNREADABLE


class _Header(BaseModel):
    sets: list[DataFacts]
    unknown: tuple[str, ...]


def write_seen(path: Path, seen: Seen) -> None:
    arrays: dict[str, Hashes] = {}
    for number, each in enumerate(seen.sets):
        arrays |= {f"{number}/lines": each.lines, f"{number}/passages": each.passages}
    header = _Header(sets=[each.facts for each in seen.sets], unknown=seen.unknown)
    with replacing(path) as partial:
        partial.write_bytes(save(arrays, {HEADER_KEY: header.model_dump_json()}))


def read_seen(path: Path) -> Seen | None:
    """None if the file is missing or damaged. Exports have none, nor have runs of formats before 4."""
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
