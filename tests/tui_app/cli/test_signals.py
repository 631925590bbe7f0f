"""Signals and kills. NPLM_TUI_KILLS=50 runs the long version of the last test."""

import os
import random
import signal
import time
from pathlib import Path

import pytest

from engine.probes import lr_finder, overfit
from engine.runs.folder import RunFolder, find_runs
from engine.sampling.predict import Continuation
from engine.tasks.next_token import NextToken
from engine.text import shell_quoted
from engine.training.loop import Trainer
from tests.helpers import (
    COMMAND,
    PATIENCE,
    assert_same_run,
    child,
    command,
    outcome,
    resume,
    tiny,
    train,
    wait_for,
    write_preset,
)
from tests.systems.marks import ON_WINDOWS, sends_signals
from tui_app.cli import watch
from tui_app.leaving import STOP_SIGNALS

RUN = RunFolder(Path("my run"))
KILL, KILLED = (signal.SIGTERM, 1) if ON_WINDOWS else (signal.SIGKILL, -signal.SIGKILL)  # and the status
KILLS = int(os.environ.get("NPLM_TUI_KILLS", "0"))


@pytest.fixture
def signal_in(monkeypatch):
    """Makes a function signal this process, the first time it is called."""
    monkeypatch.setattr(watch, "GRACE_SECONDS", PATIENCE)

    def arrange(owner, name, number=signal.SIGTERM):
        real = getattr(owner, name)

        def signalling(*arguments, **keywords):
            setattr(owner, name, real)
            signal.raise_signal(number)
            return real(*arguments, **keywords)

        monkeypatch.setattr(owner, name, signalling)

    # Whatever the test runner inherited, as under nohup, these tests start from the usual state.
    inherited = {number: signal.signal(number, signal.SIG_DFL) for number in STOP_SIGNALS}
    yield arrange
    for number, handler in inherited.items():
        signal.signal(number, handler)


def logged_steps(run):
    return run.steps_file.stat().st_size // 8 if run.steps_file.exists() else 0


@pytest.mark.parametrize(
    ("owner", "name", "number", "step"),
    [
        *((Trainer, "take_steps", number, 1) for number in STOP_SIGNALS),
        (NextToken, "score", signal.SIGTERM, 0),
        (NextToken, "final_metrics", signal.SIGTERM, 20),
    ],
)
def test_a_signal_saves_and_prints_the_way_back(signal_in, owner, name, number, step):
    signal_in(owner, name, number)
    result = command("run", write_preset(tiny()), "--out", RUN.path, "--json")
    assert (result.status, result.json["status"], result.json["step"]) == (128 + number, "stopped", step)
    assert f"nplm-tui resume {shell_quoted('my run')}" in result.err
    assert_same_run(resume(RUN), train(tiny()))


@sends_signals
def test_under_nohup_a_hang_up_is_ignored(signal_in):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal_in(Trainer, "take_steps", signal.SIGHUP)
    assert command("run", write_preset(tiny()), "--json").json["status"] == "finished"


@pytest.mark.parametrize(
    ("arguments", "owner", "name"),
    [
        ("eval runs/tiny-1", NextToken, "score"),
        ("sample runs/tiny-1 -n 1000000", Continuation, "logits"),
        ("lr-find tiny.toml", lr_finder, "build_task"),
        ("overfit tiny.toml", overfit, "fresh_task"),
        ("sweep tiny.toml --vary seed=1", Trainer, "take_steps"),
    ],
)
def test_a_signal_stops_any_job(signal_in, arguments, owner, name):
    train(tiny())
    write_preset(tiny())
    signal_in(owner, name)
    result = command(*arguments.split(), "--json")
    assert (result.status, result.json) == (143, {"status": "stopped"})
    assert all(run.status().step == logged_steps(run) and not run.is_locked() for run in find_runs())


def stuck_importing_torch():
    """Settings under which a command gets no further than torch, and says so with a file."""
    Path("slow").mkdir()
    Path("slow/torch.py").write_text("import time\nopen('importing', 'w').close()\ntime.sleep(600)")
    return {"PYTHONPATH": str(Path("slow").resolve())}


@sends_signals
def test_a_signal_does_not_wait_for_a_slow_start_and_the_run_resumes():
    with child(
        "run", write_preset(tiny()), "--out", RUN.path, "--json", env=stuck_importing_torch()
    ) as process:
        wait_for(Path("importing").exists)
        process.send_signal(signal.SIGINT)
        result = outcome(process)
    assert (result.status, result.json["status"], result.json["step"]) == (130, "stopped", 0)
    assert "nplm-tui resume" in result.err and "Traceback" not in result.err
    assert_same_run(resume(RUN), train(tiny()))


@sends_signals
def test_a_signal_while_a_probe_imports_ends_it_quietly():
    with child("lr-find", "mlp", env=stuck_importing_torch()) as process:
        wait_for(Path("importing").exists)
        process.send_signal(signal.SIGINT)
        result = outcome(process)
    assert (result.status, result.err) == (130, "")


def test_closed_output_the_c_locale_and_a_twin_lose_nothing():
    Path("words.txt").write_text("".join(f"Åsa{n}\n李明{n}\n" for n in range(20)), encoding="utf-8")
    preset, ascii_only = write_preset(tiny()), {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    no_output = COMMAND if ON_WINDOWS else ("sh", "-c", 'exec "$@" >&-', "sh", *COMMAND)
    with child("run", preset, env=ascii_only) as first, child("run", preset, program=no_output) as twin:
        twin.stderr.close()
        result = outcome(first)
        assert (result.status, twin.wait(PATIENCE)) == (0, 0)
    assert (ON_WINDOWS or result.out.isascii()) and "Samples: " in result.out
    one, other = find_runs()
    assert_same_run(one, other)
    assert_same_run(one, train(tiny()))


@pytest.mark.parametrize("model", ["mlp", "gpt"] if KILLS else ["gpt"])
def test_a_run_killed_again_and_again_ends_where_an_unbroken_one_does(model):
    signals = [KILL] if ON_WINDOWS else [KILL, *STOP_SIGNALS]
    pick = random.Random(0)
    # Saving without pause puts most kills inside a save.
    run = RunFolder.create(tiny(model, steps=10**6, eval_every=50, checkpoint_seconds=0.0), RUN.path)
    for number in pick.choices(signals, k=KILLS) or signals[:2]:
        goal = logged_steps(run) + 5
        with child("resume", run.path, "--json") as process:
            if KILLS and pick.random() < 0.3:
                time.sleep(pick.uniform(0, 2))  # somewhere in the start
                expected = {128 + number, -number, 1}  # 1: interrupted in Python's own start-up
            else:
                wait_for(lambda goal=goal: logged_steps(run) > goal)
                time.sleep(pick.uniform(0, 0.1))
                expected = {KILLED if number == KILL else 128 + number}
            process.send_signal(number)
            assert outcome(process).status in expected
    end = logged_steps(run) + 10
    assert_same_run(resume(run, until=end), train(run.config(), until=end))
