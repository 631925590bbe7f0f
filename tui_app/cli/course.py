"""The commands that work on a whole course: lessons, hand-in and check."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from engine.errors import UserError
from engine.text import counted
from tui_app.cli.options import Json, TrustCode
from tui_app.cli.output import print_json, print_table, to_stderr, to_stdout

if TYPE_CHECKING:
    from engine.course.lessons import Lesson

Course = Annotated[str | None, typer.Argument(help="A folder of lessons. Default: the built-in course.")]


def lessons(course: Course = None, json: Json = False) -> None:
    """List a course's lessons, and what is left to do in each.

    \b
    Example: nplm-tui lessons
    """
    from engine.course.progress import ProgressFile

    listed = _lessons_in(course)
    progress = ProgressFile(listed[0].path.parent).read()
    rows = [
        {"number": number, "name": each.name, "chapter": each.chapter, "title": each.title}
        | {"to_do": progress.of(each).to_do(each)}
        for number, each in enumerate(listed, 1)
    ]
    if json:
        return print_json({"lessons": rows})
    cells = (
        (str(number), each.name, each.chapter, each.title, progress.of(each).state(each))
        for number, each in enumerate(listed, 1)
    )
    print_table(("", "name", "chapter", "title", ""), cells)


def hand_in(
    course: Course = None,
    name: Annotated[str | None, typer.Option(help="Your name. Default: the last one given.")] = None,
    to: Annotated[Path | None, typer.Option(help="The HTML file. Default: hand-in-NAME.html.")] = None,
    json: Json = False,
) -> None:
    """Write your predictions, answers, goals and charts as one page, for a teacher.

    \b
    Example: nplm-tui hand-in --name "Your Name"
    """
    from engine.course.progress import ProgressFile
    from tui_app.report.hand_in import write_hand_in

    listed = _lessons_in(course)
    file = ProgressFile(listed[0].path.parent)
    so_far = file.read()
    if not (name := " ".join((name or so_far.learner).split())):
        raise UserError('A hand-in needs your name. Add --name "Your Name".')
    written = write_hand_in(listed, so_far, name, to)
    with file.changing() as progress:
        progress.learner = name
    if not any(so_far.of(lesson).is_begun for lesson in listed):
        to_stderr(f"The hand-in is empty. Run this where you did the lessons: {file.path} is there.")
    return print_json({"file": written}) if json else to_stdout(f"Wrote {written}")


def check(
    targets: Annotated[
        list[str] | None,
        typer.Argument(help="Folders of lessons, their files, or lesson:NAME. Default: the built-in course."),
    ] = None,
    seeds: Annotated[int, typer.Option(min=0, max=100, help="Seeds per lesson. 0 trains nothing.")] = 1,
    first_seed: Annotated[
        int | None, typer.Option(min=0, max=10**9, help="Default: the seed that each lesson sets.")
    ] = None,
    trust_code: TrustCode = False,
    json: Json = False,
) -> None:
    """Check lessons' files, then train them to test every claim. Exit with 1 if a claim fails.

    \b
    Example: nplm-tui check my-lessons --seeds 3
    """
    from engine.course.checking import checked_lessons, trials
    from tui_app.cli.lesson import print_claims

    listed = checked_lessons(targets or [])
    done = []
    failures = 0
    for lesson in listed:
        if lesson.goal and not lesson.goal.solution:
            to_stderr(f"{lesson.name}: its goal has no solution, so nothing shows that it can be met.")
    for trial in trials(listed, seeds, first_seed, trust_code):
        done.append(asdict(trial))
        failed = [claim for claim in trial.ticks if not claim.holds]
        failures += len(failed)
        held = f"{len(trial.ticks) - len(failed)} of {counted(len(trial.ticks), 'claim')} held"
        summary = f"{trial.lesson}, seed {trial.seed}: {held} ({trial.seconds:.0f} s)"
        if json:
            to_stderr(summary)
        else:
            to_stdout(summary)
            print_claims(failed)
    if json:
        print_json({"lessons": [lesson.name for lesson in listed], "trials": done, "failures": failures})
    else:
        outcome = f"{counted(failures, 'claim')} failed" if failures else "every claim held"
        to_stdout(f"{counted(len(listed), 'lesson')}: {outcome if seeds else 'the files are sound'}.")
    raise typer.Exit(failures > 0)


def _lessons_in(course: str | None) -> list["Lesson"]:
    from engine.config.files import find_preset
    from engine.config.places import built_in_preset
    from engine.course.lessons import load_lesson, load_lessons

    if course is None:
        return load_lessons()
    if not built_in_preset(course, folders_too=True) and Path(course).is_dir():
        return load_lessons(Path(course).resolve())
    return [load_lesson(find_preset(course))]
