"""An estimate costs little, however large the thing that it is about."""

import time
from pathlib import Path

import pytest
from torch import nn

from engine.experiment import timing
from engine.experiment.opening import build_task, measure
from engine.factory import parameter_count
from engine.job import finish
from engine.runtime import choice
from engine.training.loop import Trainer
from tests.engine.finetune.tables import labelled
from tests.helpers import tiny, write_preset


@pytest.fixture(autouse=True)
def _endless_memory(monkeypatch):
    monkeypatch.setattr(choice, "free_memory", lambda: 10**15)


@pytest.fixture
def steps(monkeypatch):
    """The seconds that each step took, on a clock by which it costs 1 ms and 10 µs an example."""
    taken = []
    monkeypatch.setattr(time, "perf_counter", lambda: sum(taken))
    monkeypatch.setattr(
        Trainer,
        "take_steps",
        lambda self, rates: taken.extend(1e-3 + 1e-5 * self.settings.batch_size for _ in rates),
    )
    return taken


@pytest.mark.parametrize("batch_size", [1, 32, 3_200_000])
def test_a_huge_batch_is_timed_in_small(batch_size, steps):
    estimate = finish(measure(tiny(batch_size=batch_size)))
    assert estimate.seconds_per_step * timing.TRAINING_SHARE == pytest.approx(1e-3 + 1e-5 * batch_size)
    assert max(steps) <= timing.LONGEST_STEP_SECONDS


def test_a_patient_estimate_takes_whole_steps(steps):
    finish(measure(tiny(batch_size=100_000), patient=True))
    assert min(steps) > 1


@pytest.mark.parametrize(
    ("model", "values"),
    [
        ("mlp", {"model.hidden_size": 2**24}),
        ("mlp", {"model.block_size": 2**16, "model.embedding_dim": 2**10}),
        ("gpt", {"model.embedding_dim": 6000, "model.heads": 3, "model.layers": 100}),
    ],
)
def test_a_huge_model_is_never_built(model, values):
    def refuse_a_large_one(module, name, weight):
        assert weight.is_meta or weight.numel() <= timing.MOST_PARAMETERS

    config = tiny(model, values)
    with nn.modules.module.register_module_parameter_registration_hook(refuse_a_large_one):
        estimate = finish(measure(config))
    assert sum(size for _, size in estimate.layers) == parameter_count(config.model, 14)


def test_a_bigram_does_not_count_a_large_text(monkeypatch):
    monkeypatch.setattr(timing, "MOST_COUNTED", 100)
    monkeypatch.delattr(Trainer, "take_steps")
    assert finish(measure(tiny("bigram"))).steps == 1


@pytest.mark.parametrize("make", [tiny, labelled])
def test_epochs_are_the_steps_that_a_run_takes(make, steps):
    config = make(epochs=2.5, batch_size=7)
    assert finish(measure(config)).steps == finish(build_task(config)).config.train.steps


def test_a_base_that_trains_first_is_not_what_is_measured():
    config = tiny("gpt", {"finetune.base": str(Path(write_preset(tiny("gpt", steps=2))).resolve())}, steps=77)
    assert finish(measure(config)).steps == 77


def test_no_step_is_timed_on_one_example_which_batch_norm_would_refuse(steps):
    finish(measure(tiny(batch_size=32)))
    assert min(steps) == pytest.approx(1e-3 + 2e-5)
