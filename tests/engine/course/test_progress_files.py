"""Each course has its own progress, and none is lost."""

import json
import shutil
from pathlib import Path

import pytest

from engine.course.progress import ProgressFile
from tests.helpers import command

LESSON = """extends = "bigram"
[lesson]
title = "{0}"
question = "Why?"
text = "So."
look_for = "This."
ask = "What did you see?"
claims = [{{ text = "A claim about {0}.", check = "steps > 0" }}]
"""
# As release 0.2.0 wrote it, for a lesson about sums.
TICK = {"text": "A claim about sums.", "holds": True, "figures": "steps 1"}
RESULT = {"claims": [TICK], "goal": None, "changes": [], "charts": []}
OLD_FILE = json.dumps({"learner": "Bo", "lessons": {"a": {"answer": "Much.", "result": RESULT}}})
NOT_BEGUN = ["run", "answer"]


def write_course(folder, topic="sums"):
    Path(folder).mkdir(parents=True)
    Path(folder, "01-a.toml").write_text(LESSON.format(topic))


def answer(folder):
    with ProgressFile(folder).changing() as progress:
        progress.lessons |= type(progress).model_validate_json(OLD_FILE).lessons


def to_do(folder):
    return command("lessons", folder, "--json").json["lessons"][0]["to_do"]


@pytest.mark.parametrize(
    ("first", "second"), [("week1/lessons", "week2/lessons"), ("a b", "a-b"), ("a-2", "a"), ("a", "x/a-2")]
)
def test_two_folders_never_share_their_progress(first, second):
    write_course(first)
    write_course(second)
    answer(first)
    assert (to_do(first), to_do(second)) == ([], NOT_BEGUN)
    assert command("hand-in", second, "--name=Bo").status == 0  # which writes its progress
    assert (to_do(Path(first).resolve()), to_do(second)) == ([], NOT_BEGUN)


def test_a_folder_that_is_named_like_our_course_keeps_out_of_its_file():
    write_course("nplm-tui")
    answer("nplm-tui")
    assert to_do("nplm-tui") == [] and not Path("nplm-tui.progress.json").exists()


def test_progress_follows_a_course_that_is_moved_or_corrected():
    write_course("downloads/lessons")
    write_course("week2/lessons", "words")
    answer("downloads/lessons")
    shutil.move("downloads", "week1")
    assert (to_do("week1/lessons"), to_do("week2/lessons")) == ([], NOT_BEGUN)
    assert command("hand-in", "week1/lessons", "--name=Bo").status == 0
    Path("week1/lessons/01-a.toml").write_text(LESSON.format("Sums"))
    assert to_do("week1/lessons") == []


def test_a_file_of_release_0_2_goes_to_its_own_course_whichever_is_opened_first():
    write_course("week1/lessons")
    write_course("week2/lessons", "words")
    Path("lessons.progress.json").write_text(OLD_FILE)
    for folder in ("week2/lessons", "week1/lessons"):
        assert command("hand-in", folder).status == 0
        assert (to_do("week1/lessons"), to_do("week2/lessons")) == ([], NOT_BEGUN)
    assert Path("lessons.progress.json").read_text() == OLD_FILE


def test_the_built_in_course_keeps_its_file_of_release_0_2():
    Path("nplm-tui.progress.json").write_text(OLD_FILE.replace('"a"', '"mlp-classic"'))
    assert command("lessons", "--json").json["lessons"][0]["to_do"] == []


@pytest.mark.parametrize("line", ["lessons course", "check course --seeds 0", "hand-in course --name Bo"])
def test_what_a_mac_or_an_editor_leaves_among_lessons_is_ignored(line):
    write_course("course")
    Path("course/._01-a.toml").write_bytes(b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X        \xb0")
    Path("course/.#01-a.toml").write_text("someone@somewhere.123")
    assert command(*line.split()).status == 0
