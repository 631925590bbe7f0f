import math
from pathlib import Path

import pytest

from engine.config.files import load_config
from engine.config.root import merged, validated
from engine.probes.verdict import judge
from engine.runs.history import RunHistory
from tests.helpers import MODELS, train, write_words
from tests.tui_app.stored import stored_run

SCALED = ["model.init=scaled", "train.schedule=constant", "train.steps=2000"]


@pytest.mark.parametrize(
    ("verdict", "preset", "assignments", "until"),
    [
        ("learning", "mlp-classic", [*SCALED, "train.schedule=linear"], math.inf),
        ("plateau", "mlp-classic", [*SCALED, "train.lr=1e-8"], math.inf),
        ("plateau", "bigram", [], math.inf),
        ("overfitting", "mlp", ["data.limit=100", "train.steps=200"], math.inf),
        ("oscillating", "mlp-classic", [*SCALED, "train.lr=2"], math.inf),
        ("diverged", "mlp-classic", ["train.lr=1e30"], math.inf),
        ("overconfident", "mlp-classic", [], 100),
        ("waiting", "mlp", [], 2),
    ],
)
def test_a_real_run_earns_each_verdict(verdict, preset, assignments, until):
    run = train(load_config(preset, assignments), until)
    assert judge(RunHistory(run)).name == verdict


def finished_run(scores, train_loss, baselines, **metrics):
    """Its batches all lose `train_loss`."""
    steps, val_loss = scores[-1]
    metrics = {"train_loss": train_loss, "val_loss": val_loss} | metrics
    return stored_run(
        Path("run"), [train_loss] * steps, scores, status="finished", baselines=baselines, metrics=metrics
    )


@pytest.mark.parametrize(
    ("verdict", "scores"),
    [
        ("learning", [(0, 4.9), (12, 4.6)]),
        ("learning", [(0, 7.8), (20, 7.0), (40, 6.8), (60, 6.6), (80, 6.5), (100, 6.51)]),
        ("plateau", [(0, 7.8), (20, 7.0), (40, 6.8), (60, 6.503), (80, 6.502), (100, 6.501)]),
        ("overfitting", [(0, 7.8), (20, 7.0), (40, 6.5), (60, 6.51), (80, 6.52), (100, 6.53)]),
        ("overfitting", [(0, 7.8), (20, 6.0), (40, 6.2), (60, 6.4), (80, 6.6), (100, 6.8)]),
        ("overfitting", [(0, 4.9), (12, 5.6)]),
    ],
)
def test_a_gap_is_overfitting_only_once_validation_has_stopped_falling(verdict, scores):
    judged = judge(finished_run(scores, 2.5, {"uniform": 10.8, "bigram": 8.0}))
    assert judged.name == verdict and "2.50" in judged.sentence


@pytest.mark.parametrize(("schedule", "advice"), [("linear", "Keep training"), ("constant", "Try a lower")])
def test_a_plateau_waits_for_the_schedule(schedule, advice):
    config = load_config("mlp", [f"train.schedule={schedule}", "train.steps=1000"])
    scores, baselines = [(0, 3.3), (60, 2.15), (80, 2.15), (100, 2.15)], {"uniform": 3.3, "bigram": 2.45}
    judged = judge(stored_run(Path("run"), [2.15] * 100, scores, config, baselines=baselines))
    assert judged.name == "plateau" and judged.advice.startswith(advice)


@pytest.mark.parametrize(("step", "verdict"), [(490, "oscillating"), (505, "waiting"), (540, "learning")])
def test_a_zigzag_is_not_held_against_a_rate_that_has_been_cut_since(step, verdict):
    config = load_config("mlp-classic", ["train.steps=1000"])
    zigzag = [(each, 2.3 + each % 20 / 100) for each in range(10, 500, 10)]
    scores = [(0, 3.3), *zigzag, *((each, 2.2) for each in range(510, step, 10))]
    baselines = {"uniform": 3.3, "bigram": 2.45}
    judged = judge(stored_run(Path("run"), [2.2] * step, scores, config, baselines=baselines))
    assert judged.name == verdict and "Lower" not in judged.advice


def test_a_classifier_with_one_answer_is_named():
    words = write_words(count=300).read_text().split()
    table = Path("lopsided.csv").resolve()
    table.write_text(
        "text,label\n" + "".join(f"{w},{'usual' if n % 6 else 'rare'}\n" for n, w in enumerate(words))
    )
    data = {"data.kind": "labelled", "data.source": str(table), "data.text_columns": ["text"]}
    labelled = {"data.label_column": "label", "finetune.base": "none", "train.steps": 12, "device": "cpu"}
    verdict = judge(RunHistory(train(validated(merged({}, MODELS["gpt"] | data | labelled)))))
    assert verdict.name == "one-answer" and "beats" not in verdict.sentence


@pytest.mark.parametrize("steps", [4, 100])
def test_one_answer_never_beats_guessing_whatever_its_loss(steps):
    levels = {"uniform": 0.69, "class_shares": 0.5}
    history = finished_run([(0, 0.7), (steps, 0.4)], 0.4, levels, val_one_answer=1, val_accuracy=0.8)
    sentence = judge(history).sentence
    assert "one answer" in sentence and "beats" not in sentence


def test_to_guess_a_class_is_to_know_its_share():
    history = finished_run([(0, 0.7), (100, 0.55)], 0.55, {"uniform": 0.69, "class_shares": 0.5})
    assert judge(history).sentence == "Validation 0.55 is no better than guessing (0.50)."


@pytest.mark.parametrize(("best", "verdict"), [(1.5, "learning"), (1.0, "overfitting")])
def test_overlap_with_train_stands_beside_the_loss(best, verdict):
    history = finished_run([(0, 3.3), (40, best), (100, 1.34)], 1.0, {"uniform": 3.3}, val_overlap=0.5)
    assert judge(history).name == verdict
    assert "1.34 (flattered: 50% of it is also in train)" in judge(history).sentence
