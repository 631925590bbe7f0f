"""A learner's progress through a course. It has its own file, so deleting runs does not lose it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, ValidationError

from engine.atomic import write_text
from engine.course.lessons import BUILT_IN, Lesson, load_lesson
from engine.course.results import Result
from engine.errors import UserError
from engine.runs.folder import folder_name, numbered_paths
from engine.text import visible
from presets import LESSONS, lesson_files

SUFFIX = ".progress.json"
BUILT_IN_FILE = Path(BUILT_IN + SUFFIX)


class LessonRecord(BaseModel):
    """What a learner has done in one lesson."""

    model_config = ConfigDict(extra="allow", defer_build=True)  # Keep a later release's fields.

    file: str = ""  # the name of the lesson's file, when it was last open
    prediction: str | None = None  # empty if the learner skipped the question
    answer: str = ""  # the written answer to the lesson's closing question
    result: Result | None = None  # the outcome of the lesson's own experiment
    attempt: Result | None = None  # the result that met the lesson's goal, or else the last try at it
    run: str = ""  # the folder of the latest run, for resuming it
    winning_run: str = ""  # the folder of the run that met the goal
    draft: str = ""  # an exercise's code, right or not

    @property
    def has_met_goal(self) -> bool:
        return bool(self.attempt and self.attempt.goal and self.attempt.goal.holds)

    def take(self, result: Result, run: str) -> None:
        """Keep a new result, unless it would replace a better one that the learner has already earned."""
        kept = self.result
        is_worse = kept and ((result.changes and not kept.changes) or (kept.code and not result.code))
        if result.claims is not None and not is_worse:
            self.result = result
        if result.goal and not self.has_met_goal:
            self.attempt, self.winning_run = result, run if result.goal.holds else ""

    def to_do(self, lesson: Lesson) -> list[str]:
        steps = {
            "write": lesson.exercise and not (self.result and self.result.code),
            "run": not lesson.exercise and not self.result,
            "goal": lesson.goal and not self.has_met_goal,
            "answer": lesson.ask and not self.answer,
        }
        return [step for step, is_left in steps.items() if is_left]

    def state(self, lesson: Lesson) -> str:
        if not (to_do := self.to_do(lesson)):
            return "done"
        return f"{' and '.join(to_do)} left" if self.is_begun else ""

    @property
    def is_begun(self) -> bool:
        return bool(self.result or self.attempt or self.answer or self.prediction or self.run or self.draft)


class CourseProgress(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)

    course_folder: str = ""  # empty for the built-in course
    course_digest: str = ""  # This hash of the lesson files identifies the course after a move.
    learner: str = ""  # the learner's name
    place: str = ""  # the lesson that was open last
    lessons: dict[str, LessonRecord] = {}

    def of(self, lesson: Lesson) -> LessonRecord:
        """Return a lesson's record, creating it if need be.

        The file name is tried first, because a lesson's name changes when another of that name joins the
        course. A lesson whose file has been renumbered is found by its name.
        """
        for record in self.lessons.values():
            if record.file == lesson.path.name:
                return record
        record = self.lessons.setdefault(lesson.name, LessonRecord())
        if record.file and (lesson.path.parent / record.file).exists():  # Another lesson has this name.
            record = self.lessons.setdefault(lesson.path.name, LessonRecord())
        record.file = lesson.path.name
        return record


class ProgressFile:
    """The progress file of one course. It records the course's path, since two folders may share a name."""

    def __init__(self, course_folder: Path | str) -> None:
        self._folder = folder = Path(course_folder).resolve()
        self._is_built_in = folder == LESSONS.resolve()
        self._name = BUILT_IN if self._is_built_in else folder_name(folder.name)
        # A relative path stays true when the working folder is moved with the course in it.
        relative = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
        self._location = visible(relative.as_posix())

    @property
    def path(self) -> Path:
        """The course's existing file, or else the first free name."""
        if self._is_built_in:
            return BUILT_IN_FILE
        files = {path: _read(path) for path in self._files_of_this_name()}
        own = [path for path, each in files.items() if each.course_folder == self._location]
        moved = (path for path, each in files.items() if self._was_moved_from(each))
        names = numbered_paths(self._name, SUFFIX)
        free = (path for path in names if path != BUILT_IN_FILE and not path.exists())
        return own[0] if own else next(moved, None) or next(free)

    def read(self) -> CourseProgress:
        return _read(path) if (path := self.path).exists() else self._from_release_0_2()

    @contextmanager
    def changing(self) -> Iterator[CourseProgress]:
        """Read the progress, and save it after the block. The lock guards against a second playground."""
        with FileLock(f".{self._name}{SUFFIX}.lock", timeout=5):
            progress = self.read()
            yield progress
            if not self._is_built_in:
                progress.course_folder, progress.course_digest = self._location, self._digest()
            write_text(self.path, progress.model_dump_json(exclude_defaults=True) + "\n")

    def _files_of_this_name(self) -> Iterator[Path]:
        for path in sorted(Path().glob(f"{self._name}*{SUFFIX}")):
            number = path.name.removeprefix(self._name).removesuffix(SUFFIX)
            if not number or (number.startswith("-") and number[1:].isdecimal()):
                yield path

    def _digest(self) -> str:
        return hashlib.sha256(b"".join(path.read_bytes() for path in lesson_files(self._folder))).hexdigest()

    def _was_moved_from(self, progress: CourseProgress) -> bool:
        """Return whether the progress is for these same lessons, in a folder that no longer exists."""
        return not Path(progress.course_folder).exists() and progress.course_digest == self._digest()

    def _from_release_0_2(self) -> CourseProgress:
        """Read progress from release 0.2.0, which kept one file for all folders of the same name.

        That file is never changed. A course starts from a copy of it, unless the claims that it records
        for these lessons all differ from this course's claims, which means that it is another course's file.
        """
        path = Path(self._name + SUFFIX)
        if not path.exists() or (shared := _read(path)).course_folder:
            return CourseProgress()
        recorded, claimed = set(), set()
        for file in lesson_files(self._folder):
            with suppress(UserError):  # The file may be a preset that the lessons share.
                lesson = load_lesson(file)
                record = shared.lessons.get(lesson.name, LessonRecord())
                for result in filter(None, (record.result, record.attempt)):
                    recorded |= {each.text for each in (*(result.claims or ()), result.goal) if each}
                claimed |= {claim.text for claim in (*lesson.claims, lesson.goal) if claim}
        return CourseProgress(learner=shared.learner) if recorded and not recorded & claimed else shared


def _read(path: Path) -> CourseProgress:
    try:
        return CourseProgress.model_validate_json(path.read_bytes())
    except ValidationError:
        raise UserError(f"{path} is damaged, so no progress is kept. Mend it, or move it away.") from None
