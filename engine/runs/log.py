"""A run's append-only logs.

steps.f32 holds one row of little-endian float32 per step: the learning rate, the loss, and any other series.
log.jsonl holds one object per validation score: step, metrics and samples.
progress.jsonl holds about fifty objects: step, the seconds of training so far, and the update ratios.
"""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.atomic import append, write_text
from engine.runs.folder import RunFolder
from engine.runs.status import RunStatus

TRAINING_SHARE = 0.92  # The share of a run's time that goes to steps. The rest is validation and saving.


def read_entries(data: bytes) -> list[dict[str, Any]]:
    """Parse a JSON Lines log, skipping any line that a kill or a full disk cut short."""
    entries = []
    for line in data.split(b"\n")[:-1]:
        try:
            entry = json.loads(line)
            entries.append(entry | {"step": int(entry["step"]), "metrics": dict(entry["metrics"])})
        except (ValueError, KeyError, TypeError):
            continue
    return entries


def entries_in(path: Path) -> list[dict[str, Any]]:
    return read_entries(path.read_bytes()) if path.exists() else []


def live_status(run: RunFolder) -> RunStatus:
    """Return the run's status, with the step and metrics from its logs if it is still training."""
    status = run.status()
    if status.status != "training" or not run.steps_file.exists():
        return status
    width = 1 + len(status.series)
    step = run.steps_file.stat().st_size // (4 * width)
    entries = entries_in(run.log_file)
    return status.model_copy(update={"step": step, "metrics": entries[-1]["metrics"] if entries else {}})


def seconds_per_step(run: RunFolder, status: RunStatus) -> float | None:
    """Return the recent time per step. Older timings may predate a change of settings or of machine."""
    latest = entries_in(run.progress_file)[-4:]
    points = [(each["step"], each["metrics"].get("seconds", 0)) for each in latest]
    if len(points) < 2:
        points = [(0, 0.0), *points] if points else [(0, 0.0), (status.step, status.train_seconds)]
    (first, started), (last, ended) = points[0], points[-1]
    return (ended - started) / (last - first) / TRAINING_SHARE if last > first and ended > started else None


def seconds_left(run: RunFolder, status: RunStatus) -> float | None:
    """Estimate the time left from a `live_status`. Return None unless the run is training."""
    pace = seconds_per_step(run, status) if status.status == "training" else None
    return pace and pace * max(0, status.total_steps - status.step)


class RunLog:
    def __init__(self, run: RunFolder, series: int) -> None:
        self._run = run
        self._row_bytes = 4 * (1 + series)

    def rewind(self, step: int) -> list[dict[str, Any]]:
        """Drop what was logged after the checkpoint at `step`, which training is about to redo."""
        with self._run.steps_file.open("ab") as file:
            kept_rows = min(step, file.tell() // self._row_bytes)
            file.truncate(kept_rows * self._row_bytes)
        # Any rows that were lost are filled with NaN.
        lost = np.full((step - kept_rows) * self._row_bytes // 4, np.nan, "<f4")
        append(self._run.steps_file, lost.tobytes())
        _cut_after(step, self._run.progress_file)
        return _cut_after(step, self._run.log_file)

    def add_steps(self, lrs: list[float], losses: NDArray[np.float32]) -> None:
        with np.errstate(over="ignore"):
            append(self._run.steps_file, np.column_stack([lrs, losses]).astype("<f4").tobytes())

    def flush(self) -> None:
        """Sync the logs to disk. Call this before saving, so that no checkpoint is ahead of the logs."""
        for path in (self._run.steps_file, self._run.log_file):
            with path.open("ab") as file:
                os.fsync(file.fileno())

    def add_entry(self, entry: dict[str, Any]) -> None:
        append(self._run.log_file, _line(entry).encode())

    def add_progress(self, step: int, seconds: float, updates: dict[str, float]) -> None:
        """Log a timing. Timings are not reproducible, so they are kept in a separate file from the scores."""
        entry = {"step": step, "metrics": {"seconds": seconds}, "updates": updates}
        append(self._run.progress_file, _line(entry).encode())


def _cut_after(step: int, path: Path) -> list[dict[str, Any]]:
    kept = [entry for entry in entries_in(path) if entry["step"] <= step]
    text = "".join(map(_line, kept))
    if path.exists() and text.encode() != path.read_bytes():
        write_text(path, text)
    return kept


def _line(entry: dict[str, Any]) -> str:
    return json.dumps(entry) + "\n"
