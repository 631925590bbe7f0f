"""Reading a folder of lessons, and trying them on every core."""

import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from engine.config.files import find_preset
from engine.config.names import built_in_preset
from engine.course.checking import Trial, require_runnable, try_lesson
from engine.course.lessons import Lesson, is_lesson, load_lesson
from engine.course.results import Tick
from engine.errors import MachineError, UserError, explain_or_raise
from engine.job import finish
from engine.memory import keep_freed_memory
from engine.user_code.consent import trusting
from presets import LESSONS, lesson_files


def sound_lessons(targets: Sequence[str]) -> list[Lesson]:
    """Refuses with every file's problem at once."""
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
) -> Iterator[Trial]:
    """One process for each core, with one thread each: small models get more done that way."""
    tasks = [
        (lesson.path, (lesson.config().seed if first_seed is None else first_seed) + number * lesson.seeds)
        for lesson in lessons
        for number in range(seeds)
    ]
    with tempfile.TemporaryDirectory(prefix="nplm-tui-check-") as folder:
        attempt = partial(_trial, Path(folder), trust_code)
        if len(tasks) < 2:
            yield from map(attempt, tasks)
            return
        spawn = multiprocessing.get_context("spawn")
        needs_gpu = any(lesson.config().device not in ("auto", "cpu") for lesson in lessons)
        start = partial(_become_helper, folder, needs_gpu)
        with ProcessPoolExecutor(mp_context=spawn, initializer=start) as pool:
            try:
                yield from pool.map(attempt, tasks)
            except BrokenProcessPool:
                raise MachineError(
                    "A worker process was killed, perhaps for lack of memory. Run the check again."
                ) from None


def _trial(root: Path, trust_code: bool, task: tuple[Path, int]) -> Trial:
    lesson, seed = load_lesson(task[0]), task[1]
    with tempfile.TemporaryDirectory(dir=root) as folder, trusting() if trust_code else nullcontext():
        try:
            return finish(try_lesson(lesson, seed, Path(folder)))
        except Exception as error:
            message = explain_or_raise(error)
            return Trial(lesson.name, seed, (Tick("It runs.", False, message),), 0.0)


def _become_helper(folder: str, needs_gpu: bool) -> None:
    def leave_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            shutil.rmtree(folder, ignore_errors=True)
            os._exit(1)

    os.environ["OMP_NUM_THREADS"] = "1"
    if not needs_gpu:  # there is a worker for each core, and a CUDA context for each would fill the GPU
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    keep_freed_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave_with_parent, daemon=True).start()
