"""Collect a class's hand-ins (each an HTML page of one student's work) into a page or a CSV file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from engine.atomic import replacing
from engine.errors import UserError
from engine.export.documents import require_suffix, write_text_table
from engine.runs.folder import RunFolder
from tui_app.report.hand_in import KIND, Entry, HandIn, read_hand_in
from tui_app.report.page import PAGE_SUFFIXES, REPORT_KIND, fill, signature, write_page

# Besides hidden files, these are what an operating system adds to a folder or an archive.
SYSTEM_FILES = ("__MACOSX", "Thumbs.db", "desktop.ini")


@dataclass
class Submissions:
    hand_ins: list[tuple[str, HandIn]] = field(default_factory=list)  # each with the name of its file
    left_out: list[str] = field(default_factory=list)  # a sentence on each file that was skipped
    is_class: bool = False  # whether any file is a hand-in, even a damaged one


def find_submissions(paths: Sequence[Path], report_file: Path) -> Submissions:
    """Search these paths recursively. A hand-in is recognised by its contents, and not by its name."""
    found = Submissions()
    seen = {report_file.resolve()}

    def visit(path: Path, root: Path) -> None:
        relative = path.relative_to(root)
        with_parent = f"{path.parent.name}/{path.name}".lstrip("/")
        name = relative.as_posix() if len(relative.parts) > 1 else with_parent
        try:
            if path.name in SYSTEM_FILES or path.resolve() in seen:  # A link may lead to a visited path.
                return
            seen.add(path.resolve())
            if path.is_dir() and not RunFolder(path).exists() and (path == root or not _is_hidden(path)):
                for inside in sorted(path.iterdir()):
                    visit(inside, root)
            elif signature(path) == KIND:  # The page's generator tag says that it is a hand-in.
                found.is_class = True
                found.hand_ins.append((name, read_hand_in(path)))
            elif path.is_dir() or not _is_hidden(path):
                found.left_out.append(f"Left out: {name} {_why_left_out(path)}.")
        except UserError:
            found.left_out.append(f"Left out: {name} is cut short or damaged.")
        except (OSError, RuntimeError) as error:  # A loop of links raises RuntimeError.
            reason = getattr(error, "strerror", "a loop")
            found.left_out.append(f"Left out: {name} cannot be read ({reason}).")

    for path in paths:
        visit(path, path)
    return found


def _is_hidden(path: Path) -> bool:
    return path.name.startswith(".")


def _why_left_out(path: Path) -> str:
    if path.is_dir():
        return "is a hidden folder" if _is_hidden(path) else "is a run's folder"
    return "is not a hand-in" if path.stat().st_size else "is empty"


@dataclass(frozen=True)
class Student:
    name: str  # If two students share a name, the file's name is added.
    work: HandIn
    file: str


def write_class_report(submissions: Submissions, to: Path, title: str | None) -> list[Student]:
    """Write the class's table as a page or a CSV file, and return the students in it."""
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
    courses = {
        each.work.course: [s for s in students if s.work.course == each.work.course] for each in students
    }
    classes = [(course, members, _lessons(members)) for course, members in courses.items()]
    html = fill("classroom.html", REPORT_KIND, title=title, classes=classes, left_out=left_out)
    write_page(to, REPORT_KIND, html)


def _students(hand_ins: Sequence[tuple[str, HandIn]]) -> list[Student]:
    """Sort the hand-ins by name and date. Two with one name are both kept, as they may be two people's."""
    names = Counter((work.learner, work.course) for _, work in hand_ins)
    students = []
    for file, work in sorted(hand_ins, key=lambda each: (each[1].learner.casefold(), each[1].date)):
        is_shared = names[work.learner, work.course] > 1
        students.append(Student(f"{work.learner} ({file})" if is_shared else work.learner, work, file))
    return students


def _lessons(students: Sequence[Student]) -> list[Entry]:
    """Return the lessons that at least one student has begun."""
    begun = {entry.key: entry for each in students for entry in each.work.entries if entry.state}
    return sorted(begun.values(), key=lambda entry: entry.number)


def _table(students: Sequence[Student]) -> Iterator[list[object]]:
    lessons = _lessons(students)
    names = Counter(lesson.name for lesson in lessons)
    labels = {each.key: each.title if names[each.name] > 1 else each.name for each in lessons}
    columns: list[tuple[Entry, str]] = []
    for lesson in lessons:
        fields = ["state", "prediction", "predicted_right"] if lesson.predict else ["state"]
        if lesson.goal:
            fields.append("reached")
        columns += [(lesson, name) for name in (*fields, "answer")]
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
