"""A teacher's course may grow, and may be opened from any folder."""

from pathlib import Path

from engine.course.lessons import load_lesson, load_lessons
from engine.course.progress import ProgressFile
from tests.helpers import command, write_words

LESSON = """extends = "bigram"
[lesson]
title = "A quiz"
question = "Why?"
text = "So."
look_for = "This."
"""


def write_lesson(name, more=""):
    Path("course").mkdir(exist_ok=True)
    (path := Path("course", name)).write_text(LESSON + more)
    return path


def answer(lesson, text):
    with ProgressFile("course").changing() as progress:
        progress.of(lesson).answer = text


def answers():
    progress = ProgressFile("course").read()
    return [progress.of(lesson).answer for lesson in load_lessons(Path("course"))]


def test_an_answer_stays_with_its_lesson_when_others_of_its_name_come_and_go():
    answer(load_lesson(first := write_lesson("03-quiz.toml")), "First.")
    write_lesson("01-quiz.toml")
    last = write_lesson("05-quiz.toml")
    assert answers() == ["", "First.", ""]

    answer(load_lessons(Path("course"))[2], "Last.")
    first.unlink()
    Path("course/01-quiz.toml").unlink()
    assert last.exists() and answers() == ["Last."]


def test_lessons_of_one_name_keep_their_own_answers_when_each_is_opened_by_itself():
    answer(load_lesson(write_lesson("01-quiz.toml")), "First.")
    answer(load_lesson(write_lesson("05-quiz.toml")), "Last.")
    assert answers() == ["First.", "Last."]


def test_a_renumbered_lesson_keeps_its_answer():
    answer(load_lesson(path := write_lesson("01-quiz.toml")), "First.")
    path.rename("course/02-quiz.toml")
    assert answers() == ["First."]


def test_the_files_that_a_lesson_varies_are_those_beside_it():
    lesson = write_lesson("01-files.toml", 'vary = ["data.source=a.txt,b.txt"]')
    for seed, name in enumerate(["course/a.txt", "course/b.txt", "a.txt"]):
        write_words(name, seed=seed)
    assert load_lesson(lesson).variants == tuple(
        (f"source={name}", {"data.source": str(Path("course", name).resolve())})
        for name in ("a.txt", "b.txt")
    )
    assert [row["error"] for row in command("run", lesson, "--json").json["rows"]] == [None, None]
