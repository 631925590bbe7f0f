import copy

import numpy as np
import pytest
import torch
from torch import nn

from engine.config import TrainSettings
from engine.config.train import learning_rate
from engine.experiment.opening import build_task
from engine.job import finish
from engine.models.base import Parts
from engine.runtime.choice import choose_runtime
from engine.training.loop import Trainer
from engine.training.optimizers import Optimizer, orthogonalise
from tests.helpers import tiny, train


def trainer_of(config):
    return Trainer(finish(build_task(config)))


def assert_close_runs(one, other, rates):
    np.testing.assert_allclose(one.take_steps(rates), other.take_steps(rates), rtol=1e-4)
    torch.testing.assert_close(one.task.state_dict(), other.task.state_dict(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        {"init": "classic"},
        {"init": "scaled"},
        {"norm": "batch", "norm_momentum": 0.001},
        {"norm": "batch", "layers": 3, "output_norm": True},
        {"type": "wavenet", "block_size": 8},
    ],
)
def test_the_hand_derived_step_matches_autograd(model):
    config = tiny("mlp", {f"model.{name}": value for name, value in model.items()}, batch_size=32)
    by_hand, automatic = trainer_of(config), trainer_of(config)
    automatic.numpy_steps = None
    assert_close_runs(by_hand, automatic, [0.1] * 20 + [0.02] * 20)
    assert by_hand.task.model.output.weight.grad is None
    assert automatic.task.model.output.weight.grad is not None


@pytest.mark.parametrize("model", ["mlp", "gpt"])
def test_the_size_of_a_burst_changes_no_bit(model):
    config = tiny(model, batch_size=7)
    whole, pieces = trainer_of(config), trainer_of(config)
    losses = np.concatenate([pieces.take_steps([0.05] * size) for size in (1, 2, 13, 1, 23)])
    assert whole.take_steps([0.05] * 40).tobytes() == losses.tobytes()
    torch.testing.assert_close(whole.task.state_dict(), pieces.task.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("model", ["mlp", "gpt"])
def test_accumulating_gives_the_whole_batchs_step(model):
    config = tiny(model, {"model.dropout": 0.0}, optimizer="sgd")
    assert_close_runs(trainer_of(config), trainer_of(config.with_values({"train.accumulate": 3})), [0.1] * 5)


def test_clipping_bounds_the_step():
    trainer = trainer_of(tiny("mlp", {"model.init": "classic"}, clip=0.01))
    before = nn.utils.parameters_to_vector(trainer.task.parameters()).detach().clone()
    trainer.take_steps([1.0])
    moved = nn.utils.parameters_to_vector(trainer.task.parameters()).detach() - before
    assert float(moved.norm()) == pytest.approx(0.01, rel=0.01)


@pytest.mark.parametrize(
    ("kind", "reference", "tolerance"),
    [
        ("sgd", lambda p: torch.optim.SGD(p, 0.01, weight_decay=0.1), 1e-6),
        ("adamw", lambda p: torch.optim.AdamW(p, 0.01, (0.9, 0.99), weight_decay=0.1), 1e-6),
        ("muon", lambda p: torch.optim.Muon(p, 0.01, weight_decay=0.1, momentum=0.9), 2e-3),
    ],
)
def test_optimizers_match_torchs(kind, reference, tolerance):
    torch.manual_seed(0)
    ours = nn.ModuleDict({"blocks": nn.Sequential(nn.Linear(6, 12, False), nn.Linear(12, 6, False))})
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours)
    optimizer, expected = Optimizer(ours, kind, Parts(body=[ours])), reference(theirs.parameters())
    for _ in range(5):
        for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        optimizer.step(TrainSettings(weight_decay=0.1), 0.01)
        expected.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=tolerance, rtol=0)
    assert not torch.allclose(ours.blocks[0].weight, start.blocks[0].weight, atol=5e-3)


def test_orthogonalising_evens_out_singular_values():
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalise(torch.randn(2, 8, 20) * torch.logspace(0, 1, 20), False))
    assert 0.6 < values.min() <= values.max() < 1.25


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"schedule": "constant"}, {0: 1, 99: 1}),
        ({"schedule": "step"}, {49: 1, 50: 0.1, 99: 0.1}),
        ({"schedule": "linear", "final_lr_ratio": 0.0, "decay_start": 0.2}, {20: 1, 60: 0.5, 99: 1 / 80}),
        ({"schedule": "cosine", "warmup_steps": 20}, {0: 1 / 21, 20: 1, 60: 0.55}),
    ],
)
def test_schedules(settings, expected):
    settings = TrainSettings(lr=1.0, steps=100, **settings)
    assert {step: learning_rate(settings, step) for step in expected} == pytest.approx(expected)


@pytest.mark.parametrize("schedule", ["constant", "step", "linear", "cosine"])
@pytest.mark.parametrize(("steps", "warmup"), [(1, 0), (1, 1), (10, 10), (10, 500)])
def test_a_short_run_has_a_positive_rate(schedule, steps, warmup):
    settings = TrainSettings(steps=steps, warmup_steps=warmup, schedule=schedule)
    assert all(0 < learning_rate(settings, step) <= settings.lr for step in range(steps))


@pytest.mark.parametrize("kind", ["lines", "text"])
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("bigram", {}),
        ("mlp", {"optimizer": "sgd", "lr": 0.5}),
        ("mlp", {"optimizer": "muon", "lr": 0.03}),
        ("gpt", {"optimizer": "adamw", "lr": 0.03, "order": "epochs"}),
        ("gpt", {"optimizer": "muon", "lr": 0.03}),
    ],
)
def test_every_model_learns_both_kinds_of_data(model, settings, kind):
    status = train(
        tiny(model, {"data.kind": kind}, steps=60, batch_size=32, eval_every=60, **settings)
    ).status()
    assert status.metrics["val_loss"] < status.baselines["uniform"] - 0.4
    if model == "bigram":  # which adds one, while the line may use Kneser-Ney
        assert -1e-5 < status.metrics["val_loss"] - status.baselines["bigram"] < 0.1


def test_bf16_is_not_chosen_where_it_is_emulated(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    assert choose_runtime(tiny("gpt"), 10**12).precision == "fp32"
