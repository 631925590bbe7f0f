"""Reading a run's logs while they grow, shrink and get long."""

import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from engine.config import Config
from engine.errors import UserError
from engine.experiment.opening import open_session
from engine.job import finish
from engine.runs.folder import RunFolder
from engine.runs.history import MAX_BUCKETS, RunHistory
from engine.runs.log import RunLog
from tests.helpers import tiny, train


@pytest.fixture
def run():
    return RunFolder.create(Config(), Path("run"))


def log_losses(run, losses):
    RunLog(run, 1).add_steps(np.full(len(losses), 0.1), np.asarray(losses, np.float32))


def log_score(run, step, loss):
    RunLog(run, 1).add_entry({"step": step, "metrics": {"val_loss": loss}})


def test_it_follows_a_live_run_from_before_its_first_step():
    run = RunFolder.create(tiny(), Path("run"))
    history = RunHistory(run)
    assert (history.step, len(history.curve().mean), history.refresh()) == (0, 0, False)
    session = finish(open_session(run))
    finish(session.train(12))
    assert history.refresh() and not history.refresh()
    assert (history.status.status, history.step, len(history.timeline())) == ("training", 12, 2)
    session.adjust({"train.lr": 0.05})
    finish(session.train())
    session.close()
    assert history.refresh()
    assert (history.status.status, history.marks()) == ("finished", [(12, "lr 0.05")])
    assert history.entries == RunHistory(run).entries
    assert history.curve().steps.tolist() == list(range(1, 21))


def test_a_writer_that_was_killed_shows_as_stopped():
    run = train(tiny(), until=5)
    with run.lock():
        run.write_status(run.status().model_copy(update={"status": "training"}))
        history = RunHistory(run)
        assert history.status.status == "training"
    assert history.refresh() and history.status.status == "stopped"


@pytest.mark.parametrize("redone", [0, 5_000, 40_000])
def test_a_rewind_replaces_what_came_after_it(run, redone):
    log_losses(run, np.ones(30_000))
    log_score(run, 10_000, 1.0)
    log_score(run, 30_000, 1.0)
    history = RunHistory(run)
    RunLog(run, 1).rewind(10_000)
    log_losses(run, np.full(redone, 2))
    log_score(run, 10_000 + redone, 2.25)
    assert history.refresh()
    assert history.scores() == [(10_000, 1.0), (10_000 + redone, 2.25)]
    assert history.curve(points=50).mean.tolist() == RunHistory(run).curve(points=50).mean.tolist()


def test_half_written_rows_and_lines_wait_for_their_other_half(run):
    line, row = b'{"step": 1, "metrics": {"val_loss": 2.0}}\n', np.array([0.1, 3], "<f4").tobytes()
    run.log_file.write_bytes(line[:9])
    run.steps_file.write_bytes(row[:5])
    history = RunHistory(run)
    assert (history.step, history.scores()) == (0, [])
    run.log_file.write_bytes(line)
    run.steps_file.write_bytes(row)
    history.refresh()
    assert (history.curve().mean.tolist(), history.scores()) == ([3.0], [(1, 2.0)])


def test_a_long_run_keeps_little_and_still_shows_single_steps(run):
    history = RunHistory(run)
    tracemalloc.start()
    for start in range(0, 1_000_000, 125_000):
        log_losses(run, np.arange(start, start + 125_000) + 1)
        history.refresh()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 64 * MAX_BUCKETS
    whole = history.curve(points=100)
    assert 50 <= len(whole.mean) <= 100
    assert whole.mean == pytest.approx(whole.steps)
    assert history.curve(start=777_000, end=777_003).mean.tolist() == [777_001, 777_002, 777_003]


def test_a_deleted_run_is_reported_and_still_draws(run):
    log_losses(run, [3, 2, 1])
    history = RunHistory(run)
    shutil.rmtree(run.path)
    assert len(history.curve().mean) == 0
    with pytest.raises(UserError, match="no such folder"):
        history.refresh()
