"""A run's two append-only logs.

steps.f32 holds one row of little-endian float32 per step: the rate, then each series.
log.jsonl holds one object per validation score: step, metrics and samples.
"""

import json
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.runs.atomic import write_text
from engine.runs.folder import RunFolder
from engine.runs.status import RunStatus


def read_entries(data: bytes) -> list[dict[str, Any]]:
    """The whole lines of a log. A kill or a full disk may have cut one short."""
    entries = []
    for line in data.split(b"\n")[:-1]:
        try:
            entry = json.loads(line)
            entries.append(entry | {"step": int(entry["step"]), "metrics": dict(entry["metrics"])})
        except (ValueError, KeyError, TypeError):
            continue
    return entries


def live_status(run: RunFolder) -> RunStatus:
    """status.json describes the latest checkpoint. While a run trains, its logs are ahead of that."""
    status = run.status()
    if status.status != "training" or not run.steps_file.exists():
        return status
    width = 1 + len(status.series)
    step = run.steps_file.stat().st_size // (4 * width)
    entries = read_entries(run.log_file.read_bytes()) if run.log_file.exists() else []
    return status.model_copy(update={"step": step, "metrics": entries[-1]["metrics"] if entries else {}})


class RunLog:
    def __init__(self, run: RunFolder, series: int) -> None:
        self._run = run
        self._row_bytes = 4 * (1 + series)

    def rewind(self, step: int) -> list[dict[str, Any]]:
        """Drop what was logged after the checkpoint at `step`, which training is about to redo."""
        with self._run.steps_file.open("ab") as file:
            kept_rows = min(step, file.tell() // self._row_bytes)
            file.truncate(kept_rows * self._row_bytes)
            # Rows that were lost are unknown, not zero.
            file.write(np.full((step - kept_rows) * self._row_bytes // 4, np.nan, "<f4").tobytes())
        logged = self._run.log_file.read_bytes() if self._run.log_file.exists() else b""
        kept = [entry for entry in read_entries(logged) if entry["step"] <= step]
        text = "".join(map(_line, kept))
        if text.encode() != logged:
            write_text(self._run.log_file, text)
        return kept

    def add_steps(self, lrs: list[float], losses: NDArray[np.float32]) -> None:
        with self._run.steps_file.open("ab") as file, np.errstate(over="ignore"):
            file.write(np.column_stack([lrs, losses]).astype("<f4").tobytes())

    def flush(self) -> None:
        """Before a checkpoint, so that a power cut cannot leave the logs behind it."""
        for path in (self._run.steps_file, self._run.log_file):
            with path.open("ab") as file:
                os.fsync(file.fileno())

    def add_entry(self, entry: dict[str, Any]) -> None:
        with self._run.log_file.open("ab") as file:
            file.write(_line(entry).encode())


def _line(entry: dict[str, Any]) -> str:
    return json.dumps(entry) + "\n"
