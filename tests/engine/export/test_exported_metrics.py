import csv
import sys
from pathlib import Path

import numpy as np
import pytest

from engine.runs.history import RunHistory
from tests.helpers import command, tiny, train


def table(name):
    with Path("out", name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_every_step_and_score_is_a_row(monkeypatch):
    monkeypatch.setattr("engine.export.folder.ROWS_AT_ONCE", 7)
    run = train(tiny())
    assert command("export", run.path, "--to", "out").status == 0
    history, steps = RunHistory(run), table("steps.csv")
    assert [(int(row["step"]), row["lr"]) for row in steps] == [(step, "0.1") for step in range(1, 21)]
    np.testing.assert_allclose([float(row["loss"]) for row in steps], history.rows(0, 20)[:, 1], rtol=1e-6)
    assert [(int(row["step"]), float(row["val_loss"])) for row in table("validation.csv")] == history.scores()


def test_tensorboard_reads_its_event_files():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    run = train(tiny())
    assert command("export", run.path, "--to", "out", "--tensorboard").status == 0
    events = EventAccumulator("out/tensorboard", size_guidance={"tensors": 0}).Reload()
    assert [event.step for event in events.Tensors("train/loss")] == list(range(1, 21))
    scores = {event.step: float(make_ndarray(event.tensor_proto)) for event in events.Tensors("val/loss")}
    assert scores == pytest.approx(dict(RunHistory(run).scores()))


def test_without_tensorboard_one_line_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    refusal = command("export", train(tiny()).path, "--to", "out", "--tensorboard").refusal
    assert refusal.endswith("pip install tensorboard\n") and refusal.count("\n") == 1
    assert not Path("out").exists()
