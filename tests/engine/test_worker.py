"""The engine thread, driven as the playground drives it."""

import threading
import time
from collections import deque
from pathlib import Path

import pytest

from engine.events import Explained, LrCurve, Progress, Samples, Scored, Working
from engine.experiment import opening
from engine.pictures import Inside
from engine.runs.folder import RunFolder, find_runs
from engine.sampling.settings import SamplingSettings
from engine.service import commands, thread
from engine.service.replies import Done, Failed, Reply, RunState
from engine.service.thread import Engine
from engine.sweeps.plan import grid
from engine.training.loop import Trainer
from tests.helpers import PATIENCE, assert_same_run, resume, tiny, train, wait_for

ENDLESS = {"steps": 10**9, "eval_every": 10**8}
RUN = RunFolder(Path("runs/tiny-1"))


class Driver(Engine):
    def __init__(self) -> None:
        super().__init__()
        self._unread = deque()
        self._steered = 0

    def send(self, command):
        number = super().send(command)
        if isinstance(command, commands.Steering):
            self._steered = number
        return number

    def expect(self, kind, wanted=lambda event: True, answering=None):
        """The next such event. Those before it are dropped, but a failure is not overlooked."""

        def arrived():
            self._unread.extend(self.drain())
            while self._unread:
                reply = self._unread.popleft()
                if isinstance(reply.event, kind) and answering in (None, reply.id) and wanted(reply.event):
                    return reply.event
                assert not isinstance(reply.event, Failed), reply
            return None

        return wait_for(arrived)

    def reaches(self, status, step=None):
        """The open run, once the last command has left it at rest like that."""
        run = RunFolder(self.expect(RunState, lambda state: not state.is_training, self._steered).run_dir)
        wait_for(lambda: run.status().status == status and step in (None, run.status().step))
        return run


@pytest.fixture
def engine(monkeypatch):
    monkeypatch.setattr(thread, "GRACE_SECONDS", PATIENCE)
    with Driver() as driver:
        yield driver


def test_it_trains_what_a_headless_run_trains_and_then_trains_further(engine):
    engine.send(commands.Start(tiny(), "tiny"))
    engine.reaches("finished", 20)
    engine.send(commands.Adjust({"train.steps": 30}))
    engine.send(commands.Train())
    engine.reaches("finished", 30)
    assert_same_run(RUN, train(tiny(steps=30)))
    assert not RUN.is_locked()


def test_a_pause_saves_and_holds_still(engine):
    engine.send(commands.Start(tiny(**ENDLESS), "tiny"))
    engine.expect(Progress)
    engine.send(commands.Pause())
    status = engine.reaches("stopped").status()
    engine.send(commands.Generate(SamplingSettings(n=1)))
    assert engine.expect(Samples).step == status.step == RUN.steps_file.stat().st_size // 8
    assert RUN.status() == status


def test_single_steps_add_up_however_fast_they_are_asked_for(engine):
    engine.send(commands.Start(tiny(), "tiny", paused=True))
    for _ in range(3):
        engine.send(commands.Train(1))
    engine.reaches("stopped", 3)
    assert RUN.steps_file.stat().st_size == 3 * 8


def test_a_pace_slows_training_and_can_be_lifted(engine):
    engine.send(commands.Prefer(steps_per_second=50))
    engine.send(commands.Start(tiny(steps=3000, eval_every=3000), "tiny"))
    started = time.monotonic()
    step = engine.expect(Progress, lambda progress: progress.step >= 10).step
    assert step <= 50 * (time.monotonic() - started) + 3
    engine.send(commands.Prefer())
    engine.reaches("finished", 3000)


def test_steering_and_looking_while_it_trains_can_be_replayed(engine):
    engine.send(commands.Start(tiny("gpt", {"probe.lr_steps": 20}, **ENDLESS), "tiny"))
    engine.expect(Progress)
    for command, answer in [
        (commands.Generate(SamplingSettings(n=3)), Samples),
        (commands.Explain("ba"), Explained),
        (commands.Inspect(), Inside),
        (commands.FindLr(tiny("gpt", {"probe.lr_steps": 20})), LrCurve),
    ]:
        engine.send(command)
        engine.expect(answer, lambda event: getattr(event, "done", True))
    engine.send(commands.Adjust({"train.lr": 0.002}))
    engine.expect(Progress, lambda progress: progress.lr == 0.002)
    engine.send(commands.Pause())
    step = engine.reaches("stopped").status().step
    engine.send(commands.Adjust({"train.steps": step + 3}))
    engine.send(commands.Train())
    engine.reaches("finished")
    assert_same_run(RUN, train(RUN.config()))


def test_a_fork_is_opened_and_the_original_let_go(engine):
    engine.send(commands.Start(tiny(), "tiny", paused=True))
    engine.send(commands.Train(7))
    engine.reaches("stopped", 7)
    engine.send(commands.Fork())
    engine.send(commands.Train())
    fork = engine.reaches("finished")
    assert fork.path != RUN.path and RUN.status().step == 7
    assert_same_run(fork, resume(RUN))


def test_a_run_that_another_process_trains_can_be_looked_at_but_not_trained(engine):
    train(tiny(), until=5)
    with RUN.lock():
        engine.send(commands.Open(RUN.path))
        engine.send(commands.Train())
        assert "Another process" in engine.expect(Failed).message
        engine.send(commands.Generate(SamplingSettings(n=1)))
        assert engine.expect(Samples).step == 5
        engine.send(commands.ScoreTest())
        assert engine.expect(Scored).test_scores == 1


def test_a_diverged_run_goes_on_at_a_lower_rate(engine):
    engine.send(commands.Start(tiny(lr=1e30), "tiny"))
    engine.reaches("diverged")
    engine.send(commands.Generate(SamplingSettings(n=1)))
    assert engine.expect(Samples).step == 0
    engine.send(commands.Adjust({"train.lr": 0.1}))
    engine.send(commands.Train())
    engine.reaches("finished")
    assert_same_run(RUN, train(tiny()))


def test_refusals_leave_it_up(engine):
    for command, words in [
        (commands.Train(), "no run yet"),
        (commands.Open(Path("nowhere")), "not a run"),
        (commands.Start(tiny("mlp", {"data.source": "missing.txt"}), "tiny"), "missing.txt"),
    ]:
        engine.send(command)
        assert words in engine.expect(Failed).message
    assert not find_runs()
    engine.send(commands.Start(tiny(**ENDLESS), "tiny"))
    for command, words in [
        (commands.Generate(SamplingSettings(prompt="€")), "'€'"),
        (commands.Adjust({"model.hidden_size": 3}), "new run"),
    ]:
        engine.send(command)
        assert words in engine.expect(Failed).message
    engine.expect(Progress)


@pytest.mark.parametrize(("error", "words"), [(MemoryError, "Out of memory"), (ZeroDivisionError, "A bug")])
def test_an_error_in_a_step_is_reported_and_the_run_goes_on_afterwards(engine, error, words):
    def fail(*_):
        raise error

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Trainer, "take_steps", fail)
        engine.send(commands.Start(tiny(), "tiny"))
        assert words in engine.expect(Failed).message
    engine.send(commands.Train())
    engine.reaches("finished")
    assert_same_run(RUN, train(tiny()))


@pytest.mark.parametrize(
    "job",
    [
        lambda: commands.Generate(SamplingSettings(n=10**6)),
        lambda: commands.FindLr(tiny("gpt", {"probe.lr_steps": 10**5})),
        lambda: commands.Overfit(tiny("gpt", {"probe.overfit_steps": 10**6}, lr=1e-9)),
        lambda: commands.Sweep(tiny(**ENDLESS), "grid", grid(["seed=1"])),
    ],
)
def test_leaving_after_a_crash_saves_whatever_else_is_going_on(job, monkeypatch):
    monkeypatch.setattr(thread, "GRACE_SECONDS", PATIENCE)
    with pytest.raises(ZeroDivisionError), Driver() as engine:
        engine.send(commands.Start(tiny(**ENDLESS), "tiny"))
        engine.send(job())
        for _ in range(3):
            step = engine.expect(Progress).step
        raise ZeroDivisionError
    assert RUN.status().step >= step
    for run in find_runs():
        assert not run.is_locked() and run.status().step == run.steps_file.stat().st_size // 8
    assert "engine" not in [each.name for each in threading.enumerate()]


def test_leaving_does_not_wait_for_a_job_with_nothing_to_save(monkeypatch):
    reading, read = threading.Event(), threading.Event()

    def read_a_huge_file(_config):
        reading.set()
        read.wait(PATIENCE)
        yield Working("read")

    monkeypatch.setattr(opening, "measure", read_a_huge_file)
    monkeypatch.setattr(thread, "GRACE_SECONDS", 0.01)
    with Engine() as engine:
        engine.send(commands.Measure(tiny()))
        reading.wait(PATIENCE)
    assert engine.drain() == []
    read.set()
    assert wait_for(engine.drain)[0] == Reply(1, Working("read"))


def test_each_reply_says_which_command_it_answers(engine):
    start = engine.send(commands.Start(tiny(), "tiny", paused=True))
    refused = engine.send(commands.Generate(SamplingSettings(prompt="€")))
    explained = engine.send(commands.Explain("ba"))
    cancelled = engine.send(commands.FindLr(tiny("gpt", {"probe.lr_steps": 10**5})))
    engine.send(commands.Cancel(cancelled))
    replies = []
    wait_for(lambda: replies.extend(engine.drain()) or Reply(explained, Done()) in replies)

    def ids(kind):
        return {reply.id for reply in replies if isinstance(reply.event, kind)}

    assert (ids(RunState), ids(Failed), ids(Explained)) == ({start}, {refused}, {explained})
    assert ids(Done) == {start, refused, explained}
