"""The verdict names the likely cause, and compares a model with the right rival."""

from pathlib import Path

import pytest

from engine.config.files import load_config
from engine.probes.verdict import judge
from engine.runs.history import RunHistory
from tests.helpers import tiny, train
from tests.tui_app.stored import stored_run


@pytest.mark.parametrize(
    ("lr", "steps", "advice"),
    [(0.0001, 8000, "The learning rate is probably too low"), (0.1, 200, "Try more steps")],
)
def test_a_run_that_ends_behind_the_bigram_is_told_why(lr, steps, advice):
    config = load_config("lesson:lr-extremes", [f"train.lr={lr}", f"train.steps={steps}"])
    verdict = judge(RunHistory(train(config)))
    assert verdict.name == "learning" and verdict.advice.startswith(advice)


def test_a_tuned_model_is_compared_with_its_base():
    base = train(tiny("gpt", steps=4))
    history = RunHistory(train(tiny("gpt", {"finetune.base": str(base.path.resolve())}, steps=40)))
    val, first = history.status.metrics["val_loss"], history.scores()[0][1]
    assert f"Validation {val:.2f} beats its base's {first:.2f}." in judge(history).sentence


def test_an_easier_whole_split_does_not_beat_the_base():
    """The base was scored on the fixed sample only, and on that the tuned model is worse."""
    config = tiny("gpt", {"finetune.base": "gpt-names"})
    facts = {"baselines": {"uniform": 9.0, "bigram": 8.0}, "metrics": {"val_loss": 3.5}, "status": "finished"}
    history = stored_run(Path("run"), [3.5] * 40, [(0, 3.65), (20, 3.66), (40, 3.66)], config, **facts)
    sentence = judge(history).sentence
    assert "is no better than its base's 3.65." in sentence and "bigram" not in sentence
