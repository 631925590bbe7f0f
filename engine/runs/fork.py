"""Branching a run."""

import shutil
from pathlib import Path

from engine.runs.atomic import replacing
from engine.runs.checkpoint import read_header
from engine.runs.folder import RUNS, RunFolder, Which, reserve_folder
from engine.runs.log import RunLog


def fork(run: RunFolder, which: Which, to: Path | None = None, root: Path = RUNS) -> RunFolder:
    """A new run that continues from one of `run`'s checkpoints."""
    source = run.checkpoint_file(which)
    config = read_header(source).config
    copy = RunFolder.create(config, to or reserve_folder(f"{run.path.name}-fork", root))
    with replacing(copy.checkpoint_file()) as partial:
        shutil.copyfile(source, partial)
        for log in (run.steps_file, run.log_file, run.test_scores_file):
            if log.exists():
                shutil.copyfile(log, copy.path / log.name)
    status = read_header(copy.checkpoint_file()).status
    best = run.checkpoint_file("best")
    if best.exists() and read_header(best).status.step <= status.step:
        shutil.copyfile(best, copy.checkpoint_file("best"))
    RunLog(copy, len(status.series)).rewind(status.step)
    copy.write_status(status)
    return copy
