"""Carrying out a lesson's experiment. Only this needs torch, so it is imported late."""

from contextlib import closing
from pathlib import Path

from engine.config import Config
from engine.course.lessons import Lesson
from engine.course.results import Outcome
from engine.job import Job
from engine.runs.folder import RunFolder, reserve_folder


def carry_out(lesson: Lesson, config: Config, root: Path) -> Job[Outcome]:
    """Any runs go under `root`."""
    from engine.experiment.opening import open_session
    from engine.probes.lr_finder import find_lr
    from engine.probes.overfit import check_overfit
    from engine.sweeps.run import sweep

    if lesson.kind == "comparison":
        return (yield from sweep(config, lesson.name, lesson.variants, lesson.seeds, root))
    if lesson.kind == "lr":
        return (yield from find_lr(config))
    if lesson.kind == "overfit":
        return (yield from check_overfit(config))
    run = RunFolder.create(config, reserve_folder(lesson.name, root))
    with closing((yield from open_session(run))) as session:
        yield from session.train()
    return run.path
