"""Write a learner's work on a course as one page. It holds the work as JSON too, for the teacher's table."""

import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from engine.course.lessons import Lesson
from engine.course.progress import CourseProgress, LessonRecord
from engine.errors import UserError
from engine.runs.folder import folder_name, numbered_paths
from engine.text import first_few
from tui_app.report.page import fill, write_page

KIND = "hand-in"
DATA = re.compile(rb'<script type="application/json" id="hand-in">(.*?)</script>', re.DOTALL)


class Entry(BaseModel):
    """A learner's work on one lesson."""

    number: int
    name: str  # from the name of the lesson's file
    chapter: str
    title: str
    state: str  # "done", or what is left to do. It is empty if the lesson was not begun.
    predict: str  # the question that is asked before the experiment
    prediction: str
    predicted_right: bool | None
    ask: str  # the question that is asked after it, which `answer` answers
    answer: str
    goal: str
    met_goal: bool
    reached: str  # the measurements that decided whether the goal was met
    is_exercise: bool
    is_solved: bool

    @property
    def key(self) -> tuple[str, str]:
        """Identify the lesson. The title is included because two courses may use the same file names."""
        return self.name, self.title


class HandIn(BaseModel):
    learner: str
    course: str
    date: str
    entries: list[Entry]

    def entry(self, lesson: Entry) -> Entry | None:
        return next((each for each in self.entries if each.key == lesson.key), None)

    @property
    def totals(self) -> dict[str, tuple[int, int]]:
        """Return (achieved, possible) by heading. A prediction counts only if it has a right answer."""
        marks = {
            "lessons done": [each.state == "done" for each in self.entries],
            "predictions right": [
                each.predicted_right for each in self.entries if each.predicted_right is not None
            ],
            "answers": [bool(each.answer) for each in self.entries if each.ask],
            "goals met": [each.met_goal for each in self.entries if each.goal],
            "exercises solved": [each.is_solved for each in self.entries if each.is_exercise],
        }
        return {name: (sum(each), len(each)) for name, each in marks.items()}


def write_hand_in(lessons: Sequence[Lesson], progress: CourseProgress, learner: str, to: Path | None) -> Path:
    records = [progress.of(lesson) for lesson in lessons]
    entries = [_entry(number, *both) for number, both in enumerate(zip(lessons, records, strict=True), 1)]
    now = datetime.now().isoformat(" ", "minutes")
    work = HandIn(learner=learner, course=lessons[0].course, date=now, entries=entries)
    to = to or _usual_file(work)
    if reason := _reason_to_keep(to, work):
        raise UserError(f"{to} {reason}. Give --to another file name.")
    begun = [each for each in zip(entries, lessons, records, strict=True) if each[2].is_begun]
    write_page(to, KIND, fill("hand_in.html", KIND, title=f"Hand-in: {learner}", work=work, begun=begun))
    return to


def _usual_file(work: HandIn) -> Path:
    names = numbered_paths(f"hand-in-{folder_name(work.learner)}", ".html")
    return next(path for path in names if not _reason_to_keep(path, work))


def _reason_to_keep(path: Path, work: HandIn) -> str | None:
    """Say why this file must not be replaced, if so. An earlier hand-in may be the last copy of some work."""
    if not path.exists():
        return None
    try:
        earlier = read_hand_in(path)
    except (UserError, OSError):
        return "exists and is not an earlier hand-in"
    if (earlier.learner, earlier.course) != (work.learner, work.course):
        return f"is the hand-in of {earlier.learner} for the course {earlier.course}"
    if lost := [old.title for old in earlier.entries if old.state and not _covers(work.entry(old), old)]:
        return f"holds work that the progress in this folder lacks ({first_few(lost, 3)})"
    return None


def _covers(new: Entry | None, old: Entry) -> bool:
    """Say whether the new entry has everything that the old one earned. An answer may have been rewritten."""
    if new is None:
        return False
    earned = ("state", "prediction", "answer", "reached", "met_goal", "is_solved")
    is_undone = old.state == "done" and new.state != "done"
    return not is_undone and all(getattr(new, name) for name in earned if getattr(old, name))


def read_hand_in(path: Path) -> HandIn:
    found = DATA.search(path.read_bytes())
    try:
        return HandIn.model_validate_json(found[1] if found else b"")
    except ValidationError:
        raise UserError(f"{path.name} is cut short or damaged.") from None


def _entry(number: int, lesson: Lesson, record: LessonRecord) -> Entry:
    right = lesson.predict and lesson.predict.right
    return Entry(
        number=number,
        name=lesson.name,
        chapter=lesson.chapter,
        title=lesson.title,
        state=record.state(lesson),
        predict=lesson.predict.question if lesson.predict else "",
        prediction=record.prediction or "",
        predicted_right=record.prediction == right if right and record.prediction and record.result else None,
        ask=lesson.ask,
        answer=record.answer,
        goal=lesson.goal.text if lesson.goal else "",
        met_goal=record.has_met_goal,
        reached=record.attempt.goal.figures if record.attempt and record.attempt.goal else "",
        is_exercise=bool(lesson.exercise),
        is_solved=bool(record.result and record.result.code),
    )
