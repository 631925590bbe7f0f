"""A class's hand-ins, in one table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from engine.errors import UserError
from engine.export.tables import write_text_table
from tui_app.report.files import require_replaceable, write_page
from tui_app.report.hand_in import Entry, HandIn, is_hand_in, read_hand_in

KIND = "report"
DEPTHS = ("*", "*/*", "*/*/*")


@dataclass(frozen=True)
class Student:
    name: str  # with the file's, where two have the same
    work: HandIn
    file: str

    def entry(self, lesson: Entry) -> Entry | None:
        return next((each for each in self.work.entries if each.name == lesson.name), None)


def find_hand_ins(paths: Sequence[Path]) -> list[Path]:
    inside = (file for path in paths for depth in DEPTHS for file in sorted(path.glob(f"{depth}.htm*")))
    return list({file.resolve(): file for file in (*paths, *inside) if is_hand_in(file)}.values())


def write_class_report(files: Sequence[Path], to: Path, title: str | None) -> tuple[list[Student], list[str]]:
    """As a page, or as a spreadsheet's CSV. Returns who is in it, and what was left out."""
    is_table = to.suffix.lower() == ".csv"
    if is_table and to.exists():
        raise UserError(f"{to} exists, and may hold your marks. Give --to another file name.")
    require_replaceable(to, KIND)
    works, left_out = {}, []
    for file in files:
        try:
            works[file] = read_hand_in(file)
        except UserError as error:
            left_out.append(f"Left out: {error}")
    if not works:
        raise UserError(" ".join(left_out))
    students = _students(works)
    if is_table:
        to.parent.mkdir(parents=True, exist_ok=True)
        headings, *rows = _table(students)
        write_text_table(to, list(map(str, headings)), rows)
    else:
        from tui_app.report.page import fill

        courses = {
            each.work.course: [s for s in students if s.work.course == each.work.course] for each in students
        }
        classes = [(course, members, _lessons(members)) for course, members in courses.items()]
        page = fill("classroom.html", KIND, title=title or "Hand-ins", classes=classes, left_out=left_out)
        write_page(to, KIND, page)
    return students, left_out


def _students(works: dict[Path, HandIn]) -> list[Student]:
    """Two hand-ins under one name both stay, the newer last: they may be from two people."""
    names = Counter((work.learner, work.course) for work in works.values())
    students = []
    for path, work in sorted(works.items(), key=lambda each: (each[1].learner.casefold(), each[1].date)):
        file = f"{path.parent.name}/{path.name}"
        students.append(
            Student(work.learner + f" ({file})" * (names[work.learner, work.course] > 1), work, file)
        )
    return students


def _lessons(students: Sequence[Student]) -> list[Entry]:
    """Those that anyone has begun."""
    begun = {entry.name: entry for each in students for entry in each.work.entries if entry.state}
    return sorted(begun.values(), key=lambda entry: entry.number)


def _table(students: Sequence[Student]) -> Iterator[list[object]]:
    lessons = _lessons(students)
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
        *(f"{each.number} {each.name}: {field}" for each, field in columns),
    ]
    for student in students:
        cells = [getattr(student.entry(lesson), field, "") for lesson, field in columns]
        counts = [count for count, _ in student.work.totals.values()]
        yield [student.work.learner, student.work.course, student.work.date, student.file, *counts, *cells]
