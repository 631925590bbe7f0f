"""Files that we write for people: what they replace, what they leave out, and the format that they are in."""

import csv
import shutil
from pathlib import Path

import pytest

from engine.course.progress import LessonRecord, ProgressFile
from engine.export.documents import save_samples
from tests.helpers import command, tiny, train

LESSON = (
    'extends = "bigram"\n[lesson]\ntitle = "{}"\nquestion = "q"\ntext = "x"\nlook_for = "y"\nask = "Why?"\n'
)
CONTROLS = "\x1b\x9b\x07\u202e"


def hand_in(name, to, answer="Because.", course="course", title="Sums"):
    Path(course).mkdir(parents=True, exist_ok=True)
    Path(course, "a.toml").write_text(LESSON.format(title))
    with ProgressFile(course).changing() as progress:
        progress.lessons = {"a": LessonRecord(answer=answer, prediction="It wins.")}
    return command("hand-in", course, "--name", name, *(["--to", to] if to else []), "--json")


def rows_of(file):
    with Path(file).open(encoding="utf-8-sig", newline="") as text:
        return list(csv.DictReader(text))


def test_a_hand_in_is_replaced_only_by_one_that_holds_all_its_work(monkeypatch):
    assert hand_in("Bo", "bo.html").status == 0
    assert hand_in("Bo", "bo.html", "A better answer.").status == 0
    page = Path("bo.html").resolve()
    before = page.read_text("utf-8")
    assert "A better answer." in before
    assert "holds work" in hand_in("Bo", "bo.html", answer="").refusal
    assert "the hand-in of Bo" in hand_in("Al", "bo.html").refusal
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert "holds work" in command("hand-in", "../course", "--name=Bo", "--to", page).refusal
    assert page.read_text("utf-8") == before


def test_two_courses_of_one_name_keep_their_hand_ins_and_their_columns():
    first = hand_in("Bo", None, "One.", "week1/lessons", "Sums").json["file"]
    second = hand_in("Bo", None, "Two.", "week2/lessons", "Words").json["file"]
    assert command("report", first, second, "--to", "class.csv").status == 0
    answers = {(row["1 Sums: answer"], row["1 Words: answer"]) for row in rows_of("class.csv")}
    assert answers == {("One.", ""), ("", "Two.")}


@pytest.mark.parametrize("to", ["class/all.html", "class/all.csv"])
def test_every_file_of_a_class_is_counted_or_named(to):
    files = {"Al": "al.html", "Bob": "BOB.HTML", "Cy": "a/b/c/d/cy.html", "Di": "di.txt", "Ed": ".ed.html"}
    for name, file in files.items():
        assert hand_in(name, "page.html").status == 0
        Path("class", file).parent.mkdir(parents=True, exist_ok=True)
        shutil.move("page.html", Path("class", file))
    Path("class/__MACOSX").mkdir()
    for file in ("._al.html", ".DS_Store", "__MACOSX/._al.html", "fay.pdf", "a/b/gus.zip"):
        Path("class", file).write_bytes(b"\x00\x05\x16\x07")
    Path("class/hal.html").touch()
    result = command("report", "class", "--to", to, "--json").json
    assert [each["name"] for each in result["students"]] == list(files)
    assert result["left_out"] == [
        "Left out: a/b/gus.zip is not a hand-in.",
        "Left out: class/fay.pdf is not a hand-in.",
        "Left out: class/hal.html is empty.",
    ]
    said = command("report", "class", "nowhere.html", "--to", "again.html").err
    assert "hal.html is empty" in said and "nowhere.html cannot be read" in said
    assert "hal.html is empty" in Path("again.html").read_text("utf-8")


def test_the_class_spreadsheet_spells_out_control_characters():
    assert hand_in("Bo\x1b", "class/bo.html", f"a{CONTROLS}\nb").status == 0
    assert command("report", "class", "--to", "class.csv").status == 0
    (row,) = rows_of("class.csv")
    assert (row["name"], row["1 a: answer"]) == ("Bo\\x1b", "a\\x1b\\x9b\\x07\\u202e\nb")


@pytest.mark.parametrize("name", ["samples.csv", "samples.txt", "samples.json"])
def test_saved_samples_spell_out_control_characters_and_keep_their_tabs(name):
    save_samples([f"a\tb{CONTROLS}"], False, Path(name))
    text = Path(name).read_text("utf-8")
    assert not set(CONTROLS) & set(text) and ("a\tb\\x1b" in text or name.endswith("json"))


@pytest.mark.parametrize(
    "line",
    [
        *("report RUN --to x.svg", "report RUN --to x.csv", "report RUN --to x.PDF"),
        *("report class --to x.xlsx", "hand-in course --to x.pdf"),
        *("sample RUN --to x.html", "sample RUN --to x.jsonl", "export RUN --to x.gguf"),
    ],
)
def test_nothing_is_written_under_the_name_of_another_format(line):
    assert hand_in("Bo", "class/bo.html").status == 0
    *words, name = line.replace("RUN", train(tiny(steps=2)).path.as_posix()).split()
    assert Path(name).suffix in command(*words, name).refusal and not Path(name).exists()
