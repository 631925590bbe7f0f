"""Queueing, stopping and extending runs from another shell."""

import signal
from pathlib import Path

import pytest

from engine.errors import UserError
from engine.runs.folder import RunFolder
from engine.runs.log import seconds_per_step
from tests.helpers import (
    assert_same_run,
    child,
    command,
    outcome,
    tiny,
    train,
    wait_for,
    write_preset,
    write_words,
)
from tui_app.cli.headless import train_in_turn

ENDLESS = {"steps": 10**8, "eval_every": 10**7}


def training(path):
    run = RunFolder(Path(path))
    wait_for(lambda: run.progress_file.exists() and run.progress_file.read_text().count("\n") > 3)
    return run


def test_stop_saves_the_run_and_ends_its_queue():
    first, second = write_preset(tiny(**ENDLESS), "first.toml"), write_preset(tiny(), "second.toml")
    with child("run", first, second, "--json") as process:
        run = training("runs/first-1")
        assert max(each["seconds_left"] or 0 for each in command("runs", "--json").json["runs"]) > 60
        assert " left" in command("runs").out
        stopped, result = command("stop", run.path, "--json").json, outcome(process)
    assert (stopped["status"], result.status) == ("stopped", 128 + signal.SIGTERM)
    assert result.json == {"notes": [], "runs": [stopped]}
    assert "nplm-tui resume runs/first-1 runs/second-1" in result.err and "not started" in command("runs").out
    assert stopped["step"] == run.steps_file.stat().st_size // 8
    assert "No process is training" in command("stop", run.path).refusal
    assert command("resume", run.path, "--set", f"train.steps={stopped['step'] + 2}").status == 0


def test_a_folder_of_runs_is_resumed_in_turn_and_what_has_finished_is_left_alone():
    waiting = RunFolder.create(tiny("gpt"), Path("runs/a"))
    finished, stopped = train(tiny(lr=0.2)), train(tiny(), until=5)
    results = command("resume", "runs", "--json").json["runs"]
    assert [(Path(each["run_dir"]), each["status"]) for each in results] == [
        (stopped.path, "finished"),
        (waiting.path, "finished"),
    ]
    assert_same_run(waiting, train(tiny("gpt")))
    assert "No run in runs is stopped" in command("resume", "runs").refusal
    assert command("resume", finished.path, stopped.path, "--set", "train.steps=22").status == 0
    assert finished.status().step == stopped.status().step == 22


def test_a_queue_keeps_a_run_that_was_trained_while_it_waited_and_is_now_refused():
    run = train(tiny(), until=5)
    write_words(seed=1)
    with pytest.raises(UserError, match="None of them"):
        train_in_turn([run], [], json=True, are_new=True)
    assert run.status().step == 5


def test_a_sweep_does_not_take_a_stopped_run_up_again():
    with child("sweep", write_preset(tiny(**ENDLESS)), "--vary", "seed=1") as process:
        [path] = wait_for(lambda: list(Path().glob("runs/*/1-*")))
        assert command("stop", training(path).path).status == 0
        assert "stopped on request" in outcome(process).err
    assert RunFolder(path).status().status == "stopped"


def test_several_presets_train_in_turn_and_a_failure_costs_only_itself():
    presets = [write_preset(tiny(lr=1e30), "a.toml"), "b.toml", write_preset(tiny("gpt"), "c.toml")]
    Path("empty.txt").touch()
    Path("b.toml").write_text('[data]\nsource = "empty.txt"\n')
    result = command("run", *presets, "--out", "night", "--set", "seed=3", "--json")
    diverged, refused, finished = result.json["runs"]
    assert (result.status, diverged["status"], finished["status"]) == (1, "diverged", "finished")
    assert "empty.txt" in refused["error"] and sorted(path.name for path in Path("night").iterdir()) == [
        "a-1",
        "c-1",
    ]
    assert_same_run(RunFolder(Path(finished["run_dir"])), train(tiny("gpt", {"seed": 3})))


def test_a_typo_in_the_last_preset_is_found_before_the_first_trains():
    assert "Did you mean mlp?" in command("run", write_preset(tiny()), "mpl").refusal
    Path("b.toml").write_text('[data]\nsource = "gone.txt"\n')
    assert "gone.txt" in command("run", "tiny.toml", "b.toml").refusal
    assert not Path("runs").exists()


def test_a_queue_ends_with_a_table_or_else_with_a_refusal():
    preset = write_preset(tiny(steps=2))
    table = command("run", preset, preset).out.splitlines()[-3:]
    assert [line.split()[:2] for line in table[1:]] == [
        [str(Path(f"runs/tiny-{n}")), "finished"] for n in (1, 2)
    ]
    assert "is a run" in command("run", preset, preset, "--out", "runs/tiny-1").refusal
    Path("empty.txt").touch()
    result = command("run", preset, preset, "--set", "data.source=empty.txt")
    assert result.status == 2 and "None of them" in result.err


def test_stop_reaches_a_run_that_is_still_starting():
    with child("run", write_preset(tiny(**ENDLESS)), "--out", "runs/night") as process:
        run = RunFolder(Path("runs/night"))
        wait_for(run.exists)
        assert "nplm-tui stop" in command("stop", "runs").refusal
        assert command("stop", run.path).status == 0
        assert outcome(process).status == 128 + signal.SIGTERM


@pytest.mark.parametrize(("schedule", "is_told"), [("linear", True), ("constant", False)])
def test_a_longer_run_says_when_its_rate_goes_back_up(schedule, is_told):
    run = train(tiny(steps=20, schedule=schedule))
    assert ("rate back up" in command("resume", run.path, "--set", "train.steps=200").err) == is_told


def test_seeds_need_nothing_to_vary():
    [row] = command("sweep", write_preset(tiny(steps=2)), "--seeds", 2, "--json").json["rows"]
    assert row["finished"] == 2 and row["val_loss_std"] > 0
    assert "Say what to vary" in command("sweep", "tiny.toml").refusal


@pytest.mark.parametrize("how", ["resume", "fork"])
def test_a_run_goes_on_for_some_minutes_at_its_own_pace(how):
    run = train(tiny(steps=200))
    expected = 0.06 / seconds_per_step(run, run.status())
    result = command(how, run.path, "--set", "train.minutes=0.001", "--json").json
    assert result["status"] == "finished" and result["step"] - 200 == pytest.approx(expected, rel=0.06, abs=1)
