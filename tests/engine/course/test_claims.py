"""A lesson says what will happen, and is held to it."""

import re
from pathlib import Path

import pytest

from engine.course.lessons import MEASURES, load_lesson, load_lessons
from engine.course.measures import Formula, Term
from engine.errors import UserError
from tests.helpers import command, tiny, write_preset

HEAD = 'extends = "tiny.toml"\n[lesson]\ntitle = "Ö"\nquestion = "为什么?"\ntext = "x"\nlook_for = "l"\n'
QUICKEST = ("bigram", "overfit-32", "find-lr", "only-100-names", "write-forward", "write-lr-finder")


def lesson_with(*checks, keys="", name="lesson.toml", **train):
    Path(name).parent.mkdir(exist_ok=True)
    write_preset(tiny(values={"probe.lr_steps": 20}, **train), str(Path(name).with_name("tiny.toml")))
    claims = "".join(f"[[lesson.claims]]\ntext = 'claim {n}'\ncheck = '{c}'\n" for n, c in enumerate(checks))
    Path(name).write_text(f"{HEAD}{keys}\n{claims}", "utf-8")
    return name


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("x[1] < x['b'] < 3", True),
        ("x[1] < x[2] < 2", False),
        ("abs(x[1] - x[2]) * 2 == 2 and -x[1] > -1.5", True),
        ("x[1] > 1 or x[2] / 4 >= 0.5", True),
        ("x[1] / (x[2] - 2) > 0", False),
        ("x[1] < 'word'", False),
        ("x[1] != 'word'", True),
    ],
)
def test_a_check_means_what_it_would_in_python(text, holds):
    assert Formula(text, ["a", "b"]).holds({Term("x", "a"): 1.0, Term("x", "b"): 2.0}) is holds


@pytest.mark.parametrize(
    ("check", "keys", "words"),
    [
        ("val_los < 2", "", "Did you mean val_loss?"),
        ("val_loss", "", "must compare"),
        ("1 < 2", "", "must compare"),
        ("val_loss = 2", "", "cannot be read"),
        ('open("file") < 2', "", "is not allowed"),
        ("val_loss.real < 9 ** 9", "", "is not allowed"),
        ("val_loss[1] < 2", "", "There are none"),
        ("val_loss < 2", "vary = ['train.lr=1,2']", "write val_loss[1]"),
        ("val_loss[3] < 2", "vary = ['train.lr=1,2']", "no variant 3"),
        ("val_loss < 2", "pane = 'lr'", "no measure val_loss"),
        ("val_loss < 2", "aks = 'Why?'", "Did you mean ask?"),
        ("val_loss < 2", "predict = { question = 'q', choices = ['a'], right = 'b' }", "not one of its"),
        ("val_loss < 2", "[lesson.predict]\nquestion = 'q'\nask = 'Why?'", "belongs to [lesson]"),
        ("val_loss < 2", "goal = { text = 't' }", "lesson.goal.check is missing"),
    ],
)
def test_a_slip_in_a_lesson_is_named(check, keys, words):
    with pytest.raises(UserError, match=re.escape(words)):
        load_lesson(Path(lesson_with(check, keys=keys)))


def test_run_ticks_each_claim_and_exits_with_1_if_one_fails():
    outcome = command("run", lesson_with("val_loss < guessing", "steps == 21", "val_accuracy < 2"), "--json")
    claims = outcome.json["claims"]
    assert [(each["text"], each["holds"]) for each in claims] == [(f"claim {n}", not n) for n in range(3)]
    assert f"val_loss {outcome.json['val_loss']:.4g}" in claims[0]["figures"]
    assert (outcome.status, claims[2]["figures"]) == (1, "val_accuracy unknown")
    changed = command("run", lesson_with("steps == 21"), "--set", "train.steps=21")
    assert changed.status == 0 and "holds  claim 0" in changed.out and "train.steps = 21" in changed.out


def test_a_run_that_was_meant_to_diverge_has_no_final_loss_to_boast_of():
    assert command("run", lesson_with('verdict == "diverged"', lr=1e30)).status == 0
    assert command("run", lesson_with("val_loss < 100", lr=1e30)).status == 1
    assert command("run", lesson_with(lr=1e30)).status == 1


def test_a_comparison_is_judged_by_the_mean_of_its_seeds():
    keys = "vary = ['model.hidden_size=2,8,32']\nseeds = 2"
    result = command(
        "run", lesson_with('val_loss["hidden_size=8"] > 0', "r_squared <= 1", keys=keys), "--json"
    )
    [loss, law] = result.json["claims"]
    assert loss["figures"] == f"val_loss {result.json['rows'][1]['val_loss_mean']:.4g} (hidden_size=8)"
    assert law["holds"]


@pytest.mark.parametrize(
    ("assignments", "is_met"),
    [([], False), (["train.steps=30"], True), (["train.steps=30", "data.limit=50"], False)],
)
def test_a_goal_is_checked_but_not_on_other_data(assignments, is_met):
    lesson = lesson_with(keys="goal = { text = 'Go on.', check = 'steps >= 30' }")
    outcome = command("run", lesson, "--json", *(f"--set={each}" for each in assignments))
    assert (outcome.status, outcome.json["goal"]["holds"]) == (0, is_met)


def test_check_names_every_broken_file_and_then_every_failing_claim():
    lesson_with("val_los < 2", name="course/1-a.toml")
    lesson_with(keys="vary = ['model.heads=1,2']", name="course/2-b.toml")
    refusal = command("check", "course").refusal
    assert "1-a.toml" in refusal and "2-b.toml: model.heads would have no effect" in refusal
    lesson_with("steps == 20", "steps == 21", name="course/1-a.toml")
    goal = "goal = { text = 'Go on.', check = 'steps >= 30', solution = { train.steps = 30 } }"
    lesson_with(keys=goal, name="course/2-b.toml")
    outcome = command("check", "course", "--seeds", 2, "--first-seed", 7, "--json")
    ticks = [(t["lesson"], t["seed"], [each["holds"] for each in t["ticks"]]) for t in outcome.json["trials"]]
    assert ticks == [
        ("a", 7, [True, False]),
        ("a", 8, [True, False]),
        ("b", 7, [True] * 2),
        ("b", 8, [True] * 2),
    ]
    assert outcome.status == 1 and not Path("runs").exists()


def test_every_built_in_lesson_is_sound_and_claims_something():
    assert command("check", "--seeds", 0).status == 0
    assert all(lesson.claims and lesson.chapter for lesson in load_lessons())
    assert "Did you mean grokking?" in command("run", "lesson:groking").refusal


@pytest.mark.parametrize("name", QUICKEST)
def test_the_claims_of_the_quickest_lessons_hold(name):
    outcome = command("check", f"lesson:{name}")
    assert outcome.status == 0, outcome.out


def test_the_manual_lists_every_measure():
    manual = (Path(__file__).parents[3] / "docs/teaching.md").read_text("utf-8")
    assert not [name for known in MEASURES.values() for name in known if f"`{name}`" not in manual]
