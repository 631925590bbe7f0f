"""Reading a sweep back from its folder, without training anything."""

import re
from collections import defaultdict
from pathlib import Path

from engine.errors import UserError, explain
from engine.runs.folder import RunFolder
from engine.sweeps.plan import Arm
from engine.sweeps.record import RecordedRow, SweepRecord
from engine.text import by_number

# A run that has taken the place of an altered one has a further number at its end.
RUN_NAME = re.compile(r"(?P<number>\d+)-(?P<label>.+)-seed(?P<seed>\d+)(-\d+)?")


def stored_arms(folder: Path) -> list[Arm]:
    """There are none if the folder is not a sweep's."""
    return [_arm(folder, row) for row in SweepRecord.read(folder).rows or _rows_by_name(folder)]


def _arm(folder: Path, row: RecordedRow) -> Arm:
    """A run that is gone or damaged is left out, and its row says so."""
    runs, error = [], None
    for name in row.runs:
        try:
            run = RunFolder.open(folder / name)
            run.status()
        except (UserError, OSError) as failure:
            error = explain(failure)
        else:
            runs.append(run)
    return Arm(row.label, row.settings, tuple(runs), row.val_digest, error)


def _rows_by_name(folder: Path) -> list[RecordedRow]:
    """Release 0.2.0 kept no record, but the names of its runs give their variants and seeds."""
    variants: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name in sorted((path.name for path in folder.glob("*-seed*")), key=by_number):
        if match := RUN_NAME.fullmatch(name):
            variants[match["number"], match["label"]][match["seed"]] = name
    return [
        RecordedRow(label=label, settings={}, val_digest="", runs=list(by_seed.values()))
        for (_, label), by_seed in variants.items()
    ]
