"""Trying a lesson as its author should: does all that it says hold, whatever the seed?"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from engine.config import Config
from engine.config.exercises import solved
from engine.config.root import require_used
from engine.course.experiments import carry_out
from engine.course.judging import judge_lesson
from engine.course.lessons import Lesson
from engine.course.results import Evidence, Result, Tick
from engine.data.files.folders import is_missing
from engine.errors import UserError
from engine.job import Job
from engine.user_code.consent import trust


@dataclass(frozen=True)
class Trial:
    lesson: str
    seed: int
    ticks: tuple[Tick, ...]
    seconds: float


def require_runnable(lesson: Lesson) -> None:
    """What can be found without training."""
    try:
        config = lesson.config()
        for values in _all_settings(lesson):
            changed = config.with_values(values)
            if is_missing(changed.data.source):
                raise UserError(f"There is no {changed.data.source}.")
        if lesson.variants:
            variants = [config.with_values(values) for _, values in lesson.variants]
            for _, values in lesson.variants:
                require_used(values, variants)
    except UserError as error:
        raise UserError(f"{lesson.path}: {error}") from None


def try_lesson(lesson: Lesson, seed: int, root: Path) -> Job[Trial]:
    """With the right answer to an exercise. A goal must be met by its solution, and not without."""
    started, config = time.monotonic(), lesson.config().with_values({"seed": seed})
    if lesson.exercise:
        config = config.with_values({"model.code": solved(lesson.exercise)})
        trust(config.model)
    result = yield from _judged(lesson, config, root)
    ticks = list(result.claims or ())
    if result.goal:
        text = "A goal must be harder than what the lesson's own settings reach."
        ticks.append(Tick(text, not result.goal.holds, result.goal.figures))
    if lesson.goal and lesson.goal.solution:
        single = replace(lesson, variants=(), pane="train", claims=())
        if goal := (yield from _judged(single, config.with_values(lesson.goal.solution), root)).goal:
            ticks.append(replace(goal, text="Its solution meets the goal."))
    return Trial(lesson.name, config.seed, tuple(ticks), time.monotonic() - started)


def _all_settings(lesson: Lesson) -> Iterator[dict[str, object]]:
    yield from [values for _, values in lesson.variants] or [{}]
    if lesson.goal:
        yield lesson.goal.solution


def _judged(lesson: Lesson, config: Config, root: Path) -> Job[Result]:
    evidence = Evidence(config, (yield from carry_out(lesson, config, root)))
    return (yield from judge_lesson(lesson, evidence))
