"""A class's hand-ins, in one table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from engine.atomic import replacing
from engine.errors import UserError
from engine.export.suffixes import require_suffix
from engine.export.tables import write_text_table
from tui_app.report.files import PAGE_SUFFIXES, write_page
from tui_app.report.hand_in import Entry, HandIn
from tui_app.report.submissions import Submissions

KIND = "report"


@dataclass(frozen=True)
class Student:
    name: str  # with the file's, where two have the same
    work: HandIn
    file: str


def write_class_report(submissions: Submissions, to: Path, title: str | None) -> list[Student]:
    """As a page, or as a spreadsheet's CSV. Returns who is in it."""
    require_suffix(to, "A class's report", (*PAGE_SUFFIXES, ".csv"))
    if not submissions.hand_ins:
        raise UserError(" ".join(submissions.left_out))
    students = _students(submissions.hand_ins)
    if to.suffix.lower() == ".csv":
        _write_spreadsheet(students, to)
    else:
        _write_class_page(students, submissions.left_out, to, title or "Hand-ins")
    return students


def _write_spreadsheet(students: Sequence[Student], to: Path) -> None:
    if to.exists():
        raise UserError(f"{to} exists, and may hold your marks. Give --to another file name.")
    to.parent.mkdir(parents=True, exist_ok=True)
    headings, *rows = _table(students)
    with replacing(to) as partial:
        write_text_table(partial, headings, rows)


def _write_class_page(students: Sequence[Student], left_out: list[str], to: Path, title: str) -> None:
    from tui_app.report.page import fill

    courses = {
        each.work.course: [s for s in students if s.work.course == each.work.course] for each in students
    }
    classes = [(course, members, _lessons(members)) for course, members in courses.items()]
    write_page(to, KIND, fill("classroom.html", KIND, title=title, classes=classes, left_out=left_out))


def _students(hand_ins: Sequence[tuple[str, HandIn]]) -> list[Student]:
    """Two hand-ins under one name both stay, the newer last: they may be from two people."""
    names = Counter((work.learner, work.course) for _, work in hand_ins)
    students = []
    for file, work in sorted(hand_ins, key=lambda each: (each[1].learner.casefold(), each[1].date)):
        is_shared = names[work.learner, work.course] > 1
        students.append(Student(f"{work.learner} ({file})" if is_shared else work.learner, work, file))
    return students


def _lessons(students: Sequence[Student]) -> list[Entry]:
    """Those that anyone has begun."""
    begun = {entry.key: entry for each in students for entry in each.work.entries if entry.state}
    return sorted(begun.values(), key=lambda entry: entry.number)


def _table(students: Sequence[Student]) -> Iterator[list[object]]:
    lessons = _lessons(students)
    names = Counter(lesson.name for lesson in lessons)
    labels = {each.key: each.title if names[each.name] > 1 else each.name for each in lessons}
    columns = [
        (lesson, field)
        for lesson in lessons
        for field in (
            "state",
            *["prediction", "predicted_right"] * bool(lesson.predict),
            *["reached"] * bool(lesson.goal),
            "answer",
        )
    ]
    yield [
        "name",
        "course",
        "date",
        "file",
        *students[0].work.totals,
        *(f"{each.number} {labels[each.key]}: {field}" for each, field in columns),
    ]
    for student in students:
        cells = [getattr(student.work.entry(lesson), field, "") for lesson, field in columns]
        counts = [count for count, _ in student.work.totals.values()]
        yield [student.work.learner, student.work.course, student.work.date, student.file, *counts, *cells]
