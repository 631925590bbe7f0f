"""A fit as a whole. Its data is so small that its candidates end long before its time does."""

from contextlib import closing
from pathlib import Path

import pytest

import nplm_tui
from engine.events import FitReport, Progress
from engine.fit import race, survey, trial
from engine.fit.record import FitRecord, open_fit
from engine.runs.folder import RunFolder
from engine.runs.lock import RunLock
from tests.engine.finetune.tables import write_table
from tests.helpers import (
    assert_same_run,
    child,
    command,
    outcome,
    tiny,
    wait_for,
    write_categories,
    write_preset,
    write_words,
)

ONE_THREAD = ("--set", "train.threads=1")


def fitted(source, *arguments):
    result = command("fit", source, "--out", "run", *ONE_THREAD, *arguments, "--json")
    assert result.status == 0, result.err
    return result.json


def test_the_best_on_validation_wins_and_is_a_run_that_its_toml_repeats():
    result = fitted(write_words(count=60))
    candidates, run = result["candidates"], RunFolder(Path("run"))
    assert {each["settings"]["model.type"] for each in candidates} == {"ngram", "gpt", "gru"}
    [winner] = [each for each in candidates if each["winner"]]
    assert result["val_loss"] == winner["val_loss"] == min(each["val_loss"] for each in candidates)
    assert result["status"] == "finished" and not list(Path("run").rglob("test-scores.jsonl"))
    assert command("eval", "run", "--json").json["loss"] == result["val_loss"]
    assert command("run", run.config_file, "--out", "again").status == 0
    assert_same_run(RunFolder(Path("again")), run)
    assert [each["run_dir"] for each in command("runs", ".", "--json").json["runs"]] == ["again", "run"]


def test_where_counts_have_won_the_best_network_is_the_base(monkeypatch):
    monkeypatch.setattr(FitRecord, "best", property(lambda record: next(iter(record.candidates), None)))
    candidates = fitted(write_words(count=40))["candidates"]
    assert RunFolder(Path("run")).config().model.type == "ngram"
    networks = [each for each in candidates if each["settings"]["model.type"] != "ngram"]
    best = min(networks, key=lambda each: each["val_bits_per_char"])
    further = command("run", write_preset(tiny("gpt", {"finetune.base": "run"}, steps=2)), "--out", "on")
    assert "its best network" in further.err and "starting from run" in further.err
    assert RunFolder(Path("on")).config().model.type == best["settings"]["model.type"]


def test_the_test_split_has_no_say():
    def choices(out, item):
        Path("test.txt").write_text(item)
        settings = {"data.test_source": "test.txt", "train.threads": 1}
        run = nplm_tui.fit(write_words(count=30), settings, out)
        return [(each.name, each.val_loss) for each in FitRecord.read(RunFolder(run.path)).candidates]

    assert choices("a", "aaaaa") == choices("b", "babab")


def test_one_that_turns_ends_at_its_best_step(monkeypatch):
    monkeypatch.setattr(survey.PairSurvey, "epochs", 60)
    result = fitted(write_categories(count=12))
    turned = next(each for each in result["candidates"] if each["status"] == "stopped early")
    run = RunFolder(Path("run", turned["folder"]))
    assert run.status().step == turned["steps"] < turned["settings"]["train.steps"]
    assert command("run", run.config_file, "--out", "again").status == 0
    assert_same_run(RunFolder(Path("again")), run)


def test_a_late_run_is_shortened_and_one_on_time_is_not(monkeypatch):
    monkeypatch.setattr(trial.time, "monotonic", lambda: 10.0)
    progress = Progress(Path(), 100, 1000, 0.0, 0.0, 10.0, None)
    assert trial._steps_in_time(progress, 0, started=0.0, deadline=40.0) == 400
    assert trial._steps_in_time(progress, 0, started=5.0, deadline=55.0) is None


@pytest.mark.parametrize("kind", ["lines", "pairs", "labelled", "text"])
def test_with_no_time_at_all_each_kind_still_gets_a_model_and_its_next_commands(kind):
    source = {"pairs": write_categories, "labelled": write_table}.get(kind, write_words)()
    result = command("fit", source, "--minutes", 1e-6, "--set", f"data.kind={kind}")
    assert result.status == 0 and "guessing" in result.out
    assert f"nplm-tui {'predict' if kind == 'labelled' else 'sample'} runs/" in result.out


def test_dropped_part_way_it_holds_the_best_so_far_and_goes_on_to_the_same_end():
    given = {"data.source": str(write_words(count=40)), "train.threads": 1}
    run_lock = RunLock(run := open_fit(given, 5, Path("stopped"), None))
    with closing(race.fit(run_lock)) as job:
        next(each for each in job if isinstance(each, FitReport) and len(each.candidates) == 3)
    run_lock.release()
    assert run.status().status == "stopped" and command("sample", "stopped").status == 0
    assert "without train.steps" in command("resume", "stopped", "--set", "train.steps=9").refusal
    write_words(count=41)
    assert "has changed since this fit started" in command("resume", "stopped").refusal
    write_words(count=40)

    resumed, unbroken = command("resume", "stopped", "--json").json, fitted("words.txt", "--minutes", 5)
    assert [each["val_loss"] for each in resumed["candidates"]] == [
        each["val_loss"] for each in unbroken["candidates"]
    ]
    assert_same_run(run, RunFolder(Path("run")))


def test_stop_reaches_it_and_the_same_command_goes_on():
    arguments = ("fit", write_words(count=20_000), "--out", "run", "--minutes", 30, "--json")
    run = RunFolder(Path("run"))
    for fewest in (1, 2):
        with child(*arguments) as process:
            wait_for(lambda n=fewest: len(list(run.path.glob("candidates/*"))) >= n and run.is_locked())
            assert command("stop", "run").status == 0
            result = outcome(process)
        assert result.status == 143 and result.json["status"] == "stopped"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("missing.txt",), "does not exist"),
        (("one.txt",), "too few"),
        (("words.txt", "--minutes", 0), "more than 0"),
        (("words.txt", "--set", "model.type=mlp"), "chooses model.type itself"),
        (("towns.csv",), "--set data.kind=pairs --set data.prompt_column=country"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_no_run(arguments, cause):
    write_words()
    Path("one.txt").write_text("faro\n")
    Path("towns.csv").write_text("name,country\n" + "".join(f"t{n},c{n % 2}\n" for n in range(40)))
    assert cause in command("fit", *arguments).refusal
    assert not list(Path().glob("runs/*"))
