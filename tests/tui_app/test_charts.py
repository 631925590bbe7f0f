import os
import subprocess
import sys
from pathlib import Path

import pytest
from rich.cells import cell_len

from engine.probes.verdict import judge
from engine.text import visible
from tests.tui_app.stored import falling_run, stored_run
from tui_app.charts.loss import loss_chart
from tui_app.text import to_ascii, token_label

ROOT = Path(__file__).parents[2]


def test_any_floats_at_any_size():
    command = [sys.executable, "-W", "error::RuntimeWarning", "-m", "tests.tui_app.any_chart"]
    child = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True
    )
    assert child.returncode == 0, child.stderr


def test_the_first_spike_does_not_flatten_the_rest():
    history = falling_run(Path("run"))

    def rows_between_references(**options):
        lines = loss_chart(history, 80, 20, **options).plain.splitlines()
        uniform, bigram = (
            next(i for i, line in enumerate(lines) if n in line) for n in ("uniform", "bigram")
        )
        return bigram - uniform

    assert rows_between_references() >= 10
    assert rows_between_references(log=True) <= 3  # the log scale shows the spike whole


def test_the_cursor_reads_the_values_at_its_step():
    history = falling_run(Path("run"))
    legend = loss_chart(history, 100, 20, cursor=3000).plain.splitlines()[0]
    assert "step 3,000" in legend and "lr 0.1" in legend
    assert f"validation {dict(history.scores())[3000]:.3f}" in legend


@pytest.mark.parametrize(("saved_at", "train", "val"), [(100, "1.25", "2.95"), (50, "1.50", "2.90")])
def test_the_legend_and_the_verdict_quote_the_same_newest_losses(saved_at, train, val):
    saved = {"step": saved_at, "metrics": {"train_loss": 1.25, "val_loss": 2.95}}
    scores = [(0, 3.3), (40, 2.5), (100, 2.9)]
    history = stored_run(Path("run"), [1.5] * 100, scores, baselines={"uniform": 3.3}, **saved)
    legend = loss_chart(history, 100, 20).plain.splitlines()[0]
    assert f"train {train}" in legend and f"validation {val}" in legend
    assert f"Train is at {train} but validation at {val}" in judge(history).sentence


def test_a_classifier_is_drawn_against_the_class_shares():
    baselines = {"uniform": 0.69, "class_shares": 0.45}
    chart = loss_chart(stored_run(Path("run"), [0.6] * 20, [(20, 0.6)], baselines=baselines), 80, 20).plain
    assert "class shares 0.45" in chart and "uniform" not in chart


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a\x1b[2Jb\n", "a\\x1b[2Jb\n"),
        ("\t\r\x9b", "\\t\\r\\x9b"),
        ("\u202e\udcff", "\\u202e\\udcff"),
        ("Å李", "Å李"),
    ],
)
def test_control_characters_are_spelled_out(text, shown):
    assert visible(text) == shown


def test_every_token_has_a_label_that_can_be_seen():
    assert [token_label(token) for token in (" ", "\n", "\u0301", "a")] == ["␣", "↵", "\\u0301", "a"]


def test_ascii_keeps_the_width():
    text = "李明 ⠒● Åe\u0301─"
    assert to_ascii(text).isascii() and len(to_ascii(text)) == cell_len(text)
