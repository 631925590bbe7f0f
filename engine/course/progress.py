"""How far a learner has come in a course. It outlives the runs."""

from pydantic import BaseModel, ConfigDict

from engine.course.lessons import Lesson
from engine.course.results import Result


class Record(BaseModel):
    """Of one lesson."""

    model_config = ConfigDict(extra="allow", defer_build=True)  # what a later release adds is kept

    file: str = ""  # the name of the lesson's file, when it was last open
    prediction: str | None = None  # empty, if the learner passed
    answer: str = ""
    result: Result | None = None
    attempt: Result | None = None  # at the goal: the one that met it, or else the last
    run: str = ""  # the folder of its latest run, to go on with
    winning_run: str = ""  # the folder of the run that met the goal
    draft: str = ""  # an exercise's code, right or not

    @property
    def has_met_goal(self) -> bool:
        return bool(self.attempt and self.attempt.goal and self.attempt.goal.holds)

    def take(self, result: Result, run: str) -> None:
        """Playing on with other settings costs nothing that was earned."""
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
        """For the map."""
        if not (to_do := self.to_do(lesson)):
            return "done"
        return f"{' and '.join(to_do)} left" if self.is_begun else ""

    @property
    def is_begun(self) -> bool:
        return bool(self.result or self.attempt or self.answer or self.prediction or self.run or self.draft)


class Progress(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)

    course_folder: str = ""  # empty for the built-in course
    course_digest: str = ""  # of its lessons' files, by which it is recognised after a move
    learner: str = ""
    place: str = ""  # the lesson that was open last
    lessons: dict[str, Record] = {}

    def of(self, lesson: Lesson) -> Record:
        """Found by its file, since a lesson's name changes when another of that name joins the course.

        A lesson that has been renumbered is found by its name.
        """
        for record in self.lessons.values():
            if record.file == lesson.path.name:
                return record
        record = self.lessons.setdefault(lesson.name, Record())
        if record.file and (lesson.path.parent / record.file).exists():  # so it is the other lesson's
            record = self.lessons.setdefault(lesson.path.name, Record())
        record.file = lesson.path.name
        return record
