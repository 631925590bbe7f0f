"""A learner's work on a course, as one page. The page also holds it as data, for a teacher's table."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from engine.course.lessons import Lesson
from engine.course.progress import Progress, Record
from engine.errors import UserError
from engine.runs.folder import folder_name, numbered_paths
from tui_app.report.files import signature, write_page

KIND = "hand-in"
DATA = re.compile(rb'<script type="application/json" id="hand-in">(.*?)</script>', re.DOTALL)


class Entry(BaseModel):
    """One lesson."""

    number: int
    name: str
    chapter: str
    title: str
    state: str  # done, what is left, or nothing if it was not begun
    predict: str
    prediction: str
    predicted_right: bool | None
    ask: str
    answer: str
    goal: str
    met_goal: bool
    reached: str  # the figures that the goal was decided by
    is_exercise: bool
    is_solved: bool


class HandIn(BaseModel):
    learner: str
    course: str
    date: str
    entries: list[Entry]

    @property
    def begun(self) -> set[str]:
        return {entry.name for entry in self.entries if entry.state}

    @property
    def totals(self) -> dict[str, tuple[int, int]]:
        """How many, of how many. Predictions count only where one was made and can be marked."""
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


def write_hand_in(lessons: Sequence[Lesson], progress: Progress, learner: str, to: Path | None) -> Path:
    from tui_app.report.page import fill

    records = [progress.of(lesson) for lesson in lessons]
    entries = [_entry(number, *both) for number, both in enumerate(zip(lessons, records, strict=True), 1)]
    now = datetime.now().isoformat(" ", "minutes")
    work = HandIn(learner=learner, course=lessons[0].course, date=now, entries=entries)
    to = to or _usual_file(work)
    begun = [each for each in zip(entries, lessons, records, strict=True) if each[2].is_begun]
    write_page(to, KIND, fill("hand_in.html", KIND, title=f"Hand-in: {learner}", work=work, begun=begun))
    return to


def _usual_file(work: HandIn) -> Path:
    """An earlier hand-in is replaced only if this one covers all its lessons. It may be the last copy."""

    def is_free(path: Path) -> bool:
        with suppress(UserError, OSError):
            earlier = read_hand_in(path)
            is_same = earlier.learner == work.learner and earlier.course == work.course
            return is_same and earlier.begun <= work.begun
        return not path.exists()

    return next(filter(is_free, numbered_paths(f"hand-in-{folder_name(work.learner)}", ".html")))


def is_hand_in(path: Path) -> bool:
    return path.suffix.lower() in (".html", ".htm") and signature(path) == KIND


def read_hand_in(path: Path) -> HandIn:
    found = DATA.search(path.read_bytes())
    try:
        return HandIn.model_validate_json(found[1] if found else b"")
    except ValidationError:
        raise UserError(f"{path.name} is cut short or damaged.") from None


def _entry(number: int, lesson: Lesson, record: Record) -> Entry:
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
