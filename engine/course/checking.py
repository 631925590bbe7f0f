"""The `check` command: read a folder of lessons, and run them all to see whether their claims hold."""

import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from engine.config import Config
from engine.config.exercises import solved
from engine.config.files import find_preset
from engine.config.places import built_in_preset
from engine.config.root import require_used
from engine.course.judging import judge_lesson, run_experiment
from engine.course.lessons import Lesson, is_lesson, load_lesson
from engine.course.results import ClaimResult, Evidence, Result
from engine.data.files.folders import is_missing
from engine.errors import MachineError, UserError, explain_or_raise
from engine.job import Job, finish
from engine.memory import keep_freed_memory
from engine.user_code.consent import UntrustedCodeError, trust, trusting
from presets import LESSONS, lesson_files


@dataclass(frozen=True)
class LessonTrial:  # the outcome of running one lesson with one seed
    lesson: str
    seed: int
    ticks: tuple[ClaimResult, ...]  # the result of each claim, under the name that `check --json` prints
    seconds: float


def require_runnable(lesson: Lesson) -> None:
    """Refuse a lesson for any problem that can be found without training."""
    try:
        config = lesson.config()
        variants = [config.with_values(values) for _, values in lesson.variants]
        solutions = [config.with_values(lesson.goal.solution)] if lesson.goal else []
        for changed in (variants or [config]) + solutions:
            if is_missing(changed.data.source):
                raise UserError(f"There is no {changed.data.source}.")
        for _, values in lesson.variants:
            require_used(values, variants)
    except UserError as error:
        raise UserError(f"{lesson.path}: {error}") from None


def try_lesson(lesson: Lesson, seed: int, root: Path) -> Job[LessonTrial]:
    """Run a lesson with its exercise solved. Its goal must be missed at first, and met by its solution."""
    started = time.monotonic()
    config = lesson.config().with_values({"seed": seed})
    if lesson.exercise:
        config = config.with_values({"model.code": solved(lesson.exercise)})
        trust(config.model)
    result = yield from _run_and_judge(lesson, config, root)
    claims = list(result.claims or ())
    if result.goal:
        text = "A goal must be harder than what the lesson's own settings reach."
        claims.append(ClaimResult(text, not result.goal.holds, result.goal.figures))
    if lesson.goal and lesson.goal.solution:
        single = replace(lesson, variants=(), pane="train", claims=())
        if goal := (yield from _run_and_judge(single, config.with_values(lesson.goal.solution), root)).goal:
            claims.append(replace(goal, text="Its solution meets the goal."))
    return LessonTrial(lesson.name, config.seed, tuple(claims), time.monotonic() - started)


def _run_and_judge(lesson: Lesson, config: Config, root: Path) -> Job[Result]:
    evidence = Evidence(config, (yield from run_experiment(lesson, config, root)))
    return (yield from judge_lesson(lesson, evidence))


def checked_lessons(targets: Sequence[str]) -> list[Lesson]:
    """Load the lessons. If any are broken, raise one error that lists the problem of each."""
    lessons, problems = [], []
    for target in targets or [str(LESSONS)]:
        is_folder = not built_in_preset(target, folders_too=True) and Path(target).is_dir()
        for path in lesson_files(Path(target)) if is_folder else [find_preset(target)]:
            try:
                if is_lesson(path) or not is_folder:
                    lessons.append(load_lesson(path))
                    require_runnable(lessons[-1])
            except UserError as error:
                problems.append(str(error))
    if problems or not lessons:
        raise UserError("\n".join(problems) or f"{targets[0]} holds no TOML file with a [lesson] table.")
    return lessons


def trials(
    lessons: Sequence[Lesson], seeds: int, first_seed: int | None, trust_code: bool
) -> Iterator[LessonTrial]:
    """Try each lesson on each seed. Small models run fastest with one single-threaded process per core."""
    tasks = [
        (lesson.path, (lesson.config().seed if first_seed is None else first_seed) + number * lesson.seeds)
        for lesson in lessons
        for number in range(seeds)
    ]
    with tempfile.TemporaryDirectory(prefix="nplm-tui-check-") as folder:
        attempt = partial(_run_trial, Path(folder), trust_code)
        if len(tasks) < 2:
            yield from map(attempt, tasks)
            return
        spawn = multiprocessing.get_context("spawn")
        needs_gpu = any(lesson.config().device not in ("auto", "cpu") for lesson in lessons)
        start = partial(_start_worker, folder, needs_gpu)
        with ProcessPoolExecutor(mp_context=spawn, initializer=start) as pool:
            try:
                yield from pool.map(attempt, tasks)
            except BrokenProcessPool:
                raise MachineError(
                    "A worker process was killed, perhaps for lack of memory. Run the check again."
                ) from None


def _run_trial(root: Path, trust_code: bool, task: tuple[Path, int]) -> LessonTrial:
    lesson, seed = load_lesson(task[0]), task[1]
    with tempfile.TemporaryDirectory(dir=root) as folder, trusting(trust_code):
        try:
            return finish(try_lesson(lesson, seed, Path(folder)))
        except UntrustedCodeError as error:
            raise UserError(str(error)) from None  # A plain UserError can be sent from a worker process.
        except Exception as error:
            message = explain_or_raise(error)
            return LessonTrial(lesson.name, seed, (ClaimResult("It runs.", False, message),), 0.0)


def _start_worker(folder: str, needs_gpu: bool) -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            shutil.rmtree(folder, ignore_errors=True)
            os._exit(1)

    os.environ["OMP_NUM_THREADS"] = "1"
    if not needs_gpu:  # A CUDA context for every worker would fill the GPU.
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    keep_freed_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
