"""A run's logs as CSV, and as TensorBoard's event files."""

import importlib.util
import math
from contextlib import closing
from pathlib import Path

import numpy as np

from engine.errors import UserError
from engine.events import Working
from engine.export.tables import write_table
from engine.job import Job
from engine.runs.history import RunHistory

ROWS_AT_ONCE = 50_000
TENSORBOARD_POINTS = 4096  # a series; TensorBoard itself shows 1,000


def write_csv(history: RunHistory, folder: Path) -> Job[None]:
    """Only numbers are written. The logged samples quote validation prompts, and may copy training rows."""
    names = list(dict.fromkeys(name for entry in history.entries for name in entry["metrics"]))
    scores = ([entry["step"], *map(entry["metrics"].get, names)] for entry in history.entries)
    write_table(folder / "validation.csv", ["step", *names], scores)

    line = "%d" + ",%.7g" * len(history.columns) + "\n"
    with (folder / "steps.csv").open("w", encoding="utf-8") as file:
        file.write(",".join(["step", *history.columns]) + "\n")
        for start in range(0, history.step, ROWS_AT_ONCE):
            yield Working("writing steps.csv", start / history.step)
            rows = history.rows(start, min(history.step, start + ROWS_AT_ONCE))
            numbered = np.column_stack([start + 1 + np.arange(len(rows)), rows])
            file.write(line * len(rows) % tuple(numbered.ravel().tolist()))  # far faster than row by row


def require_tensorboard() -> None:
    if importlib.util.find_spec("tensorboard") is None:
        raise UserError("--tensorboard needs its library beside nplm-tui: pip install tensorboard")


def write_tensorboard(history: RunHistory, folder: Path) -> Job[None]:
    """A long run's steps are written as the means of equal groups."""
    from tensorboard.summary import Writer

    with closing(Writer(str(folder.resolve()))) as writer:
        for column in history.columns:
            yield Working("writing event files")
            curve = history.curve(column, TENSORBOARD_POINTS)
            for step, value in zip(curve.steps.tolist(), curve.mean.tolist(), strict=True):
                writer.add_scalar(f"train/{column}", value, math.ceil(step))
        for entry in history.entries:
            for name, value in entry["metrics"].items():
                writer.add_scalar(name.replace("val_", "val/", 1), value, entry["step"])
    (events,) = folder.iterdir()
    events.rename(folder / "events.out.tfevents.nplm-tui")  # the library names it after this computer
