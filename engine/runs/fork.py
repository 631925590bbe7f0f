"""Branching a run."""

import shutil
from contextlib import suppress
from pathlib import Path

from engine.errors import UserError
from engine.runs import atomic
from engine.runs.checkpoint import read_header
from engine.runs.folder import RUNS, RunFolder, Which, reserve_folder
from engine.runs.log import RunLog
from engine.runs.relocation import relocated


def fork(run: RunFolder, which: Which, to: Path | None = None, root: Path = RUNS) -> RunFolder:
    """A new run that continues from one of `run`'s checkpoints."""
    source = run.checkpoint_file(which)
    config = relocated(read_header(source).config, run)
    copy = RunFolder.create(config, to or reserve_folder(f"{run.path.name}-fork", root))
    for log in (run.steps_file, run.log_file, run.test_scores_file):
        if log.exists():
            shutil.copyfile(log, copy.path / log.name)
    atomic.copy(source, copy.checkpoint_file())
    status = read_header(copy.checkpoint_file()).status
    with suppress(UserError):  # a missing or damaged best is left behind
        if read_header(best := run.checkpoint_file("best")).status.step <= status.step:
            atomic.copy(best, copy.checkpoint_file("best"))
    RunLog(copy, len(status.series)).rewind(status.step)
    copy.write_status(status)
    return copy
