"""How far a learner has come in a course. It is one file in the working folder, and outlives the runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, ValidationError

from engine.course.lessons import Lesson
from engine.course.results import Result
from engine.errors import UserError
from engine.runs.atomic import write_text
from engine.runs.folder import folder_name


class Record(BaseModel):
    """Of one lesson."""

    model_config = ConfigDict(extra="allow", defer_build=True)  # what a later release adds is kept

    prediction: str | None = None  # empty, if the learner passed
    answer: str = ""
    result: Result | None = None
    attempt: Result | None = None  # at the goal: the one that met it, or else the last
    run: str = ""  # the folder of its latest run, to go on with
    draft: str = ""  # an exercise's code, right or not

    @property
    def has_met_goal(self) -> bool:
        return bool(self.attempt and self.attempt.goal and self.attempt.goal.holds)

    def take(self, result: Result) -> None:
        """Playing on with other settings costs nothing that was earned."""
        kept = self.result
        is_worse = kept and ((result.changes and not kept.changes) or (kept.code and not result.code))
        if result.claims is not None and not is_worse:
            self.result = result
        if result.goal and not self.has_met_goal:
            self.attempt = result

    def to_do(self, lesson: Lesson) -> list[str]:
        steps = {
            "write": lesson.exercise and not (self.result and self.result.code),
            "run": not lesson.exercise and not self.result,
            "goal": lesson.goal and not self.has_met_goal,
            "answer": lesson.ask and not self.answer,
        }
        return [step for step, is_left in steps.items() if is_left]

    def state(self, lesson: Lesson) -> str:
        """For the map."""
        if not (to_do := self.to_do(lesson)):
            return "done"
        return f"{' and '.join(to_do)} left" if self.is_begun else ""

    @property
    def is_begun(self) -> bool:
        return bool(self.result or self.attempt or self.answer or self.prediction or self.run or self.draft)


class Progress(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)

    learner: str = ""
    place: str = ""  # the lesson that was open last
    lessons: dict[str, Record] = {}

    def of(self, lesson: Lesson) -> Record:
        return self.lessons.setdefault(lesson.name, Record())


class ProgressFile:
    def __init__(self, course: str) -> None:
        self.path = Path(f"{folder_name(course)}.progress.json")

    def read(self) -> Progress:
        try:
            return Progress.model_validate_json(self.path.read_bytes())
        except FileNotFoundError:
            return Progress()
        except ValidationError:
            raise UserError(
                f"{self.path} is damaged, so no progress is kept. Mend it, or move it away."
            ) from None

    @contextmanager
    def changing(self) -> Iterator[Progress]:
        """Read anew under a lock, since a second playground may have the same course open."""
        with FileLock(self.path.with_name(f".{self.path.name}.lock"), timeout=5):
            progress = self.read()
            yield progress
            write_text(self.path, progress.model_dump_json(exclude_defaults=True) + "\n")
