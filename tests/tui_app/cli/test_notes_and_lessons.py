"""Whatever reads data shows its notes, and a lesson's file runs its experiment."""

from pathlib import Path

import pytest

from tests.engine.finetune.tables import labelled
from tests.helpers import command, tiny, train, write_preset

LESSON = """
extends = "tiny.toml"
[lesson]
title = "t"
question = "q"
text = "t"
look_for = "l"
"""


@pytest.mark.parametrize(
    "arguments",
    [
        "data PRESET",
        "run PRESET",
        "lr-find PRESET",
        "overfit PRESET",
        "sweep PRESET --vary train.lr=0.01,0.02",
        "resume RUN",
        "fork RUN",
        "eval RUN",
        "results RUN",
        "predict RUN --file table.csv",
        "report RUN --to report.html --lr-seconds 0",
    ],
)
def test_notes_are_shown_once_and_listed(arguments):
    config = labelled(values={"probe.lr_steps": 20, "probe.overfit_steps": 10})
    with Path("table.csv").open("a") as table:
        table.write(",b,x,y,a,no,1,1\n")
    words = (
        arguments.replace("PRESET", write_preset(config)).replace("RUN", str(train(config, 5).path)).split()
    )
    note = "Skipped 1 row of table.csv with an empty cell, the first on line 162."
    assert command(*words, "--json").json["notes"] == [note]
    shown = command(*words)
    assert (shown.out + shown.err).count(note) == 1


def test_clean_data_has_no_notes():
    assert command("run", write_preset(tiny()), "--json").json["notes"] == []


def test_a_file_gets_the_answers_that_its_lines_get_as_arguments():
    run, lines = train(labelled()).path, ["bad, ka", "total", "mo, do"]
    Path("ask.txt").write_text("\n\n".join(lines))
    from_file = command("predict", run, "--file", "ask.txt", "--json").json["predictions"]
    assert [answer.pop("line") for answer in from_file] == [1, 3, 5]
    assert from_file == command("predict", run, *lines, "--json").json["predictions"]


def run_lesson(extra):
    write_preset(tiny(values={"probe.lr_steps": 20, "probe.overfit_steps": 10}))
    Path("lesson.toml").write_text(LESSON + extra)
    return command("run", "lesson.toml", "--json").json


def test_a_lesson_runs_its_comparison():
    rows = run_lesson('vary = ["model.block_size=1,2"]\nseeds = 2')["rows"]
    assert [(row["label"], row["finished"]) for row in rows] == [("block_size=1", 2), ("block_size=2", 2)]


@pytest.mark.parametrize(
    ("extra", "key"),
    [("", "val_loss"), ("seeds = 2", "rows"), ('pane = "lr"', "suggested_lr"), ('pane = "overfit"', "floor")],
)
def test_a_lesson_runs_what_the_playground_would(extra, key):
    assert key in run_lesson(extra)
