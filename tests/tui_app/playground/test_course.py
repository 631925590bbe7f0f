"""Taking a course by keyboard, from the first prediction to the teacher's table."""

import csv
import shutil
import sys
from pathlib import Path

from engine.config.exercises import solved
from engine.course.progress import ProgressFile
from tests.helpers import command
from tests.tui_app.playground.driving import in_event_loop, playing, tiny_preset

PROSE = '[lesson]\ntitle = "Tïtle {0}"\nquestion = "Why?"\ntext = "So."\nlook_for = "The spoiler."\n'
FIRST = """
chapter = "第一章"
ask = "What did you see?"
vary = ["model.block_size=1,2"]
predict = { question = "Which wins?", choices = ["one", "two"], right = "two" }
claims = [
    { text = "Two [b]wins.", check = "val_loss[2] < val_loss[1]" },
    { text = "It is free.", check = "steps[1] == 0" },
]
"""
SECOND = 'goal = { text = "Take more steps.", check = "steps > 200" }\n'
ANSWER = "=<script>alert(1)</script> é"


def write_course():
    for name, more in (("a", FIRST), ("b", SECOND)):
        tiny_preset(f"course/{name}.toml", PROSE.format(name) + more)


@in_event_loop
async def test_a_chapter_ends_in_a_hand_in_and_a_class_in_a_table():
    write_course()
    async with playing("course") as player:
        await player.sees("Predict: Which wins?")
        assert "spoiler" not in player.screen
        await player.press("space", "enter")
        await player.sees("✗ You predicted: one. It is: two", "✓ Two [b]wins.", "✗ It is free.", "Shift+A")
        await player.press("A", *ANSWER, "enter")
        await player.sees("Done: n is the next lesson.")
        await player.press("n")
    async with playing("course") as player:
        await player.sees("Lesson 2 of 2", "Goal: Take more steps.")
        await player.press("space")
        await player.sees("✗ Goal: Take more steps. steps 200")
        await player.press("M")
        await player.sees("第一章: 1 of 2 done", "✓ done", "goal left")
        await player.press("escape", "u")
        await player.sees("✓ Goal: Take more steps. steps 300", "That ends the chapter")
        await player.press("W", "enter")
        await player.sees("A hand-in needs your name.")
        await player.press(*"Åsa 李", "enter")
        await player.sees("Wrote hand-in-Åsa-李.html")
    page = Path("hand-in-Åsa-李.html").read_text("utf-8")
    assert page.count("<svg") == 3 and "<script>alert" not in page and str(Path.cwd()) not in page
    assert all(words in page for words in ("What did you see?", "&lt;script&gt;", "train.steps = 300"))

    for student in ("one", "two"):
        Path("class", student).mkdir(parents=True)
        shutil.copy("hand-in-Åsa-李.html", f"class/{student}/work.html")
    Path("class/cut.html").write_text(page[:3000], "utf-8")
    assert command("hand-in", "course", "--json").json["file"] == "hand-in-Åsa-李.html"
    ProgressFile("course").path.unlink()
    assert command("hand-in", "course", "--name=Åsa 李", "--json").json["file"] == "hand-in-Åsa-李-2.html"
    assert "hand-in is empty" in command("hand-in", "course", "--name=Bo", "--to=class/bo.html").err
    result = command("report", "class", "--to", "class.html", "--json").json
    assert [each["name"] for each in result["students"]] == [
        "Bo",
        "Åsa 李 (one/work.html)",
        "Åsa 李 (two/work.html)",
    ]
    assert "cut.html" in result["left_out"][0] and "<script>alert" not in Path("class.html").read_text(
        "utf-8"
    )
    assert command("report", "class", "--to", "class.csv").status == 0
    with Path("class.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(row["lessons done"], row["1 a: answer"]) for row in rows[:2]] == [("0", ""), ("2", f"'{ANSWER}")]
    assert (rows[2]["name"], rows[2]["file"], rows[2]["2 b: reached"]) == (
        "Åsa 李",
        "two/work.html",
        "steps 300",
    )
    assert "may hold your marks" in command("report", "class", "--to", "class.csv").refusal


@in_event_loop
async def test_other_settings_cost_nothing_that_was_earned():
    claim = 'claims = [{ text = "It is short.", check = "steps == 200" }]'
    tiny_preset("course/a.toml", PROSE.format("a") + claim)
    async with playing("course") as player:
        await player.press("space")
        await player.sees("✓ It is short.")
        await player.press("u")
        await player.sees("With your train.steps = 300:", "✗ It is short.")
    assert ProgressFile("course").read().lessons["a"].result.claims[0].holds


@in_event_loop
async def test_a_lesson_that_was_left_half_way_goes_on_unless_its_settings_were_changed():
    for name in "ab":
        tiny_preset(f"course/{name}.toml", PROSE.format(name) + "pace = 5")
    async with playing("course") as player:
        await player.press("space")
        await player.until(lambda: player.workspace.step > 1)
    async with playing("course") as player:
        await player.sees("a-1", "paused", "space continue")
        await player.press("M")
        await player.sees("run left")
        await player.press("escape", "+", "space")
        await player.until(lambda: player.workspace.history.config.changes)
    async with playing("course") as player:
        await player.sees("ready")


@in_event_loop
async def test_a_damaged_progress_file_is_named_and_left_as_it_is():
    write_course()
    (file := ProgressFile("course").path).write_text('{"lessons": {')
    async with playing("course") as player:
        await player.sees("is damaged")
        await player.press("n", "space")
        await player.sees("finished", "is damaged")
    assert file.read_text() == '{"lessons": {'


@in_event_loop
async def test_an_exercise_opens_in_the_editor_gets_a_hint_and_then_trains(monkeypatch):
    Path("editor.py").write_text("import shutil, sys; shutil.copy('typed.txt', sys.argv[1])")
    monkeypatch.setenv("EDITOR", f'"{sys.executable}" editor.py')
    tiny_preset("course/a.toml", PROSE.format("a") + 'exercise = "forward"')
    async with playing("course") as player:
        await player.sees("space write it")
        Path("typed.txt").write_text(solved("forward").replace("torch.tanh", ""))
        await player.press("space", "enter")
        await player.sees("There is no tanh.")
        assert command("hand-in", "course", "--name=Bo").status == 0
        assert "which has not passed" in Path("hand-in-Bo.html").read_text("utf-8")
        Path("exercises/forward.py").write_text("saved half way (")
        await player.sees("forward.py has changed")
        Path("exercises/forward.py").write_text(solved("forward"))
        await player.press("enter")
        await player.sees("finished", "That ends the chapter")
    assert command("lessons", "course", "--json").json["lessons"][0]["to_do"] == []


def test_quitting_at_once_still_writes_the_hand_in():
    async def hand_in_and_quit():
        async with playing("course") as player:
            await player.press("W", *"Bo", "enter")
            await player.sees("Writing your hand-in")
            await player.press("q")

    write_course()
    in_event_loop(hand_in_and_quit)()
    assert Path("hand-in-Bo.html").exists()
