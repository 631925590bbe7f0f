"""Stopping, looking, changing and branching leave a run exactly where an unbroken one would be."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest

from engine.config.files import load_config
from engine.errors import UserError
from engine.experiment.opening import open_session
from engine.job import finish
from engine.runs.checkpoint import read_checkpoint, read_header
from engine.runs.folder import RunFolder
from engine.runs.history import RunHistory
from tests.helpers import assert_same_run, command, resume, tiny, train, write_preset, write_words


def rates(run: RunFolder) -> list[float]:
    return np.fromfile(run.steps_file, "<f4")[::2].tolist()


@pytest.mark.parametrize(
    ("model", "values"),
    [
        ("mlp", {"train.schedule": "step"}),
        ("mlp", {"train.optimizer": "adamw", "model.dropout": 0.3, "train.order": "epochs"}),
        ("gpt", {"train.schedule": "cosine", "train.warmup_steps": 3, "train.clip": 1.0}),
        ("gpt", {"train.optimizer": "muon", "data.kind": "text", "train.accumulate": 2}),
    ],
)
def test_resuming_is_bit_for_bit(model, values):
    config = tiny(model, values)
    run = train(config, until=0)
    for stop in (1, 10, 13):
        assert resume(run, until=stop).status().step == stop
    assert_same_run(resume(run), train(config))


def test_samples_scores_and_probes_in_between_change_nothing():
    config = tiny("gpt", {"probe.lr_steps": 20, "probe.overfit_steps": 5}, steps=40)
    run, preset = train(config, until=15), write_preset(config)
    for arguments in (["sample", run.path], ["eval", run.path], ["lr-find", preset], ["overfit", preset]):
        assert command(*arguments, "--json").json
    assert command("resume", run.path).status == 0
    assert_same_run(run, train(config))
    assert len(rates(run)) == 40
    assert [step for step, _ in RunHistory(run).scores()] == [0, 10, 20, 30, 40]


def test_a_finished_run_trains_further_as_if_it_had_been_longer():
    run = train(tiny(steps=100, eval_every=50))
    result = command("resume", run.path, "--set", "train.steps=200", "--json").json
    assert (result["status"], result["step"]) == ("finished", 200)
    assert_same_run(run, train(tiny(steps=200, eval_every=50)))


def test_resuming_a_finished_run_only_reports_it():
    run = train(tiny())
    before = run.checkpoint_file().read_bytes()
    result = command("resume", run.path, "--json")
    assert (result.status, result.json["status"]) == (0, "finished")
    assert "train.steps" in result.err
    assert run.checkpoint_file().read_bytes() == before


def test_a_run_with_only_its_config_resumes():
    assert_same_run(resume(RunFolder.create(tiny(), Path("new"))), train(tiny()))


def test_steps_logged_after_the_checkpoint_are_redone_not_repeated():
    run = train(tiny(), until=5)
    shutil.copytree(run.path, "then")
    resume(run, until=17)
    for name in ("latest.safetensors", "best.safetensors", "status.json"):
        shutil.copy(Path("then", name), run.path)
    with run.log_file.open("a") as log, run.steps_file.open("ab") as steps:
        log.write('{"step": 1')
        steps.write(b"cut")
    assert_same_run(resume(run), train(tiny()))


def test_a_best_checkpoint_that_is_ahead_of_the_latest_is_resumed_from():
    run = train(tiny(), until=0)
    shutil.copy(run.checkpoint_file(), "first")
    resume(run, until=15)
    shutil.copy("first", run.checkpoint_file())
    assert resume(run, until=0).status().step == 10
    assert_same_run(resume(run), train(tiny()))


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_new_rate_is_used_and_logged(optimizer):
    run = train(tiny(optimizer=optimizer), until=8)
    result = command("resume", run.path, "--set", "train.lr=0.01")
    assert "From step 8: train.lr = 0.01" in result.err
    assert rates(run) == pytest.approx([0.1] * 8 + [0.01] * 12)
    assert RunHistory(run).marks() == [(8, "lr 0.01")]
    assert run.status().metrics != train(tiny(optimizer=optimizer)).status().metrics


def test_a_runs_config_replays_its_changes():
    run = train(tiny("gpt", eval_every=None, steps=45), until=0)
    resume(run, {"train.lr": 0.02}, until=7)
    resume(run, {"train.batch_size": 5, "train.eval_every": 20})
    resume(run, {"train.steps": 50, "train.schedule": "linear"})
    assert run.status().step == 50
    assert_same_run(run, train(load_config(str(run.config_file))))


@pytest.mark.parametrize(
    ("assignment", "words"),
    [
        ("model.hidden_size=9", "model.hidden_size cannot change"),
        ("seed=2", "seed cannot change"),
        ("train.steps=3", "at least 8"),
        ("train.lr=-1", "train.lr"),
        ("train.batch_size=1e9", "GB"),
    ],
)
def test_a_refused_change_leaves_the_run_as_it_was(assignment, words):
    run = train(tiny(), until=8)
    before = {file: file.read_bytes() for file in run.path.iterdir()}
    assert words in command("resume", run.path, "--set", assignment).refusal
    assert {file: file.read_bytes() for file in run.path.iterdir()} == before


def test_a_fork_goes_its_own_way_and_leaves_the_original():
    run = train(tiny(), until=13)
    before = {file: file.read_bytes() for file in run.path.iterdir()}
    assert command("fork", run.path, "--out", "same").status == 0
    assert command("fork", run.path, "--out", "best", "--checkpoint", "best").status == 0
    assert command("fork", run.path, "--out", "slow", "--set", "train.lr=0.01").status == 0
    assert {file: file.read_bytes() for file in run.path.iterdir()} == before
    assert rates(RunFolder(Path("slow"))) == pytest.approx([0.1] * 13 + [0.01] * 7)
    resume(run)
    assert_same_run(RunFolder(Path("same")), run)
    assert_same_run(RunFolder(Path("best")), run)


def test_a_refused_fork_leaves_no_folder():
    run = train(tiny())
    assert "model.hidden_size" in command("fork", run.path, "--set", "model.hidden_size=9").refusal
    assert list(Path("runs").iterdir()) == [run.path]


def test_minutes_are_recorded_as_steps():
    result = command("run", write_preset(tiny(minutes=0.001, eval_every=None)), "--out", "timed", "--json")
    recorded = RunFolder(Path("timed")).config().train
    assert (recorded.minutes, recorded.steps) == (None, result.json["step"])
    assert f"about {recorded.steps:,} steps" in result.err


@pytest.mark.parametrize("schedule", ["constant", "step", "linear", "cosine"])
@pytest.mark.parametrize(("steps", "warmup"), [(1, 0), (1, 1), (3, 3), (3, 50)])
def test_short_runs_and_long_warm_ups_have_a_positive_rate(schedule, steps, warmup):
    run = train(tiny(schedule=schedule, steps=steps, warmup_steps=warmup, final_lr_ratio=0.0))
    assert run.status().status == "finished"
    assert len(rates(run)) == steps and all(0 < rate < math.inf for rate in rates(run))


def test_best_is_the_lowest_validation_loss():
    run = train(tiny("mlp", {"data.limit": 4}, steps=200, eval_every=20, lr=0.3))
    step, _ = min(RunHistory(run).scores(), key=lambda score: score[1])
    assert read_header(run.checkpoint_file("best")).status.step == step < 200
    best, latest = (command("eval", run.path, "--checkpoint", c, "--json").json for c in ("best", "latest"))
    assert best["step"] == step and best["loss"] < latest["loss"]


@pytest.mark.parametrize(
    ("harm", "words"),
    [(lambda: write_words(seed=1), "has changed"), (lambda: Path("words.txt").unlink(), "no longer exists")],
)
def test_without_its_data_a_run_only_samples(harm, words):
    run = train(tiny(), until=5)
    harm()
    for name in ("resume", "eval"):
        message = command(name, run.path).refusal
        assert "words.txt" in message and words in message
    assert [each["copied"] for each in command("sample", run.path, "-n", 2, "--json").json["samples"]] == [
        None
    ] * 2
    assert run.status().step == 5


def test_moved_data_is_named_once_and_found_from_then_on():
    whole, run = train(tiny()), train(tiny(), until=5)
    Path("words.txt").rename("moved.txt")
    write_words("other.txt", seed=1)
    assert "not the data" in command("resume", run.path, "--set", "data.source=other.txt").refusal
    for each in (run, whole):
        assert command("resume", each.path, "--set", "data.source=moved.txt").status == 0
        assert command("eval", each.path, "--checkpoint", "best").status == 0
        assert command("sample", each.path, "--json").json["samples"][0]["copied"] is not None
    assert_same_run(run, whole)


def test_a_run_resumes_from_another_folder(monkeypatch):
    whole, run = train(tiny()), train(tiny(), until=5)
    whole, moved = RunFolder(whole.path.resolve()), run.path.rename("moved").resolve()
    monkeypatch.chdir("runs")
    assert_same_run(resume(RunFolder(moved)), whole)


def test_a_run_has_one_writer_and_any_number_of_readers():
    run = train(tiny(), until=5)
    session = finish(open_session(run))
    finish(session.train(7))
    assert run.status().status == "training"
    assert "Another process" in command("resume", run.path).refusal
    assert command("sample", run.path).status == command("eval", run.path).status == 0
    session.close()
    assert read_checkpoint(run.checkpoint_file()).header.status.step == 7
    assert_same_run(resume(run), train(tiny()))


def test_a_run_whose_latest_checkpoint_is_gone_is_not_started_afresh():
    run = train(tiny())
    run.checkpoint_file().unlink()
    with pytest.raises(UserError, match="--checkpoint best"):
        resume(run)
    assert command("fork", run.path, "--checkpoint", "best").status == 0
