"""The hand-derived step stands aside when someone edits the loop, the optimizer or the model."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from engine.config.files import load_config
from engine.experiment.opening import build_task
from engine.fast import agreement
from engine.fast.kernels import SigmoidTanh
from engine.job import finish
from engine.models import mlp
from engine.tasks.next_token import NextToken
from engine.training.loop import Trainer
from engine.training.optimizers import Optimizer
from tests.helpers import assert_same_run, child, outcome, resume, tiny, train


def trainer_of(config):
    return Trainer(finish(build_task(config)))


def activation(function):
    return lambda monkeypatch: monkeypatch.setattr(SigmoidTanh, "forward", staticmethod(function))


def after_logits(function, make_layer=lambda size: nn.Identity()):
    def edit(monkeypatch):
        init, forward = mlp.MLP.__init__, mlp.MLP.forward

        def new_init(self, settings, vocab_size):
            init(self, settings, vocab_size)
            self.added = make_layer(vocab_size)

        def new_forward(self, tokens):
            return function(self.added(forward(self, tokens)))

        monkeypatch.setattr(mlp.MLP, "__init__", new_init)
        monkeypatch.setattr(mlp.MLP, "forward", new_forward)

    return edit


def smoothed_loss(self, batch):
    return F.cross_entropy(self.model(batch.inputs), batch.targets[:, 0], label_smoothing=0.1)[None]


def without_a_bias(self, tokens):
    return self.output(self.activation(F.linear(self.embedding(tokens).flatten(1), self.hidden.weight)))


def at_a_rate_of_zero(monkeypatch):
    take_step = Trainer.take_step
    monkeypatch.setattr(Trainer, "take_step", lambda self, step, lr: take_step(self, step, 0.0))


def sgd_with_momentum(self, gradients, lr):
    for name, mean in zip(gradients, self._slots("mean", gradients), strict=True):
        self.parameters[name].sub_(mean.mul_(0.9).add_(gradients[name]), alpha=lr)


EDITS = {
    "the step": at_a_rate_of_zero,
    "momentum": lambda monkeypatch: monkeypatch.setattr(Optimizer, "_sgd", sgd_with_momentum),
    "relu": activation(F.relu),
    "hardtanh": activation(F.hardtanh),
    "only the gradient": activation(lambda a: a + (a.tanh() - a).detach()),
    "dropout": activation(lambda a: F.dropout(a.tanh(), 0.05)),
    "a layer": after_logits(F.relu, lambda size: nn.Linear(size, size)),
    "layer norm": after_logits(lambda x: x, nn.LayerNorm),
    "bare batch norm": after_logits(lambda x: x, lambda size: nn.BatchNorm1d(size, affine=False)),
    "clamped logits": after_logits(lambda x: x.clamp(-10, 10)),
    "a bias less": lambda monkeypatch: monkeypatch.setattr(mlp.MLP, "forward", without_a_bias),
    "the loss": lambda monkeypatch: monkeypatch.setattr(NextToken, "forward", smoothed_loss),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_model_is_trained_by_autograd(edit, monkeypatch):
    EDITS[edit](monkeypatch)
    checked = trainer_of(tiny())
    losses = checked.take_steps([0.1] * 5)
    assert not checked.numpy_steps
    automatic = trainer_of(tiny())
    automatic.numpy_steps = None
    assert losses.tobytes() == automatic.take_steps([0.1] * 5).tobytes()
    torch.testing.assert_close(checked.task.state_dict(), automatic.task.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("context", "width", "hidden"),
    [(3, 10, 200), (1, 1, 1), (1, 2, 5), (8, 100, 300), (2000, 1, 8), (3, 2, 9000)],
)
def test_the_model_as_written_is_trained_by_hand(context, width, hidden):
    sizes = [f"model.block_size={context}", f"model.embedding_dim={width}", f"model.hidden_size={hidden}"]
    assert trainer_of(load_config("mlp-classic", [*sizes, "data.limit=200"])).numpy_steps


@pytest.mark.parametrize("preset", ["mlp-kaiming", "mlp-batchnorm", "mlp-deep", "wavenet-classic"])
def test_so_are_the_other_recipes_of_the_course(preset):
    assert trainer_of(load_config(preset, ["data.limit=200"])).numpy_steps


def test_the_check_changes_no_bit_of_a_run(monkeypatch):
    checked = resume(train(tiny(), until=7))
    monkeypatch.setattr(agreement, "_same_step", lambda *_: True)
    assert_same_run(checked, train(tiny()))


def test_the_fingerprint_is_current():
    advice = f"If the NumPy step still does what those files do, set UNEDITED to {agreement.fingerprint()}."
    assert agreement.fingerprint() == agreement.UNEDITED, advice


def losses_of_lesson_1(project):
    lesson = ("run", "lesson:1", "--set", "train.steps=30", "--out", f"runs/{project.name}")
    search_path = os.pathsep.join(map(str, (project.resolve(), agreement.ENGINE.parent)))
    with child(*lesson, env={"PYTHONPATH": search_path}) as process:
        ended = outcome(process)
    assert "Traceback" not in ended.err
    return np.fromfile(f"runs/{project.name}/steps.f32", "<f4")[1::2]


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("training/loop.py", "step(self.settings, lr)", "step(self.settings, 0 if step > 20 else lr)"),
        ("training/optimizers.py", "sub_(gradient, alpha=lr)", "sub_(gradient.sign(), alpha=lr)"),
        ("models/mlp.py", "h = self.deeper(h)", "h = self.deeper(h).relu()"),
    ],
    ids=["the step, late in the run", "the SGD rule", "the model"],
)
def test_an_edit_to_the_source_changes_the_losses_of_lesson_1(file, old, new):
    edited = Path("edited/engine", file)
    shutil.copytree(agreement.ENGINE, "edited/engine")
    assert edited.read_text("utf-8").count(old) == 1
    edited.write_text(edited.read_text("utf-8").replace(old, new), "utf-8")
    as_written = train(load_config("lesson:1", ["train.steps=30"]))
    losses = losses_of_lesson_1(Path("edited"))
    assert len(losses) == 30 and np.abs(losses - np.fromfile(as_written.steps_file, "<f4")[1::2]).max() > 0.1
