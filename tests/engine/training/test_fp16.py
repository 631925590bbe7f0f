"""Loss scaling. A CPU rounds and overflows in fp16 as a GPU does."""

import pytest
import torch

from engine.experiment.opening import build_task
from engine.job import finish
from engine.probes.inside import look_inside
from engine.runs.checkpoint import read_checkpoint
from engine.training import optimizers
from engine.training.loop import Trainer
from tests.helpers import assert_same_run, resume, tiny, train


def trainer_in(precision):
    return Trainer(finish(build_task(tiny("gpt", {"model.style": "gpt2"}, precision=precision))))


def test_gradients_too_small_for_fp16_survive():
    def gradient(precision):
        trainer = trainer_in(precision)
        trainer.task.register_forward_hook(lambda _, __, loss: loss * 1e-6)
        trainer.forward_backward.gradient(0, trainer.settings)
        return torch.cat([each.flatten() for each in trainer.optimizer.gradients()])

    exact = gradient("fp32")
    assert (gradient("fp16") - exact).norm() < 0.01 * exact.norm()


def test_a_step_that_overflows_is_skipped_and_halves_the_scale(monkeypatch):
    monkeypatch.setattr(optimizers, "FIRST_SCALE", 2.0**40)
    trainer = trainer_in("fp16")
    look_inside(trainer, "")
    trainer.take_steps([0.01] * 2)
    assert optimizers.current_loss_scale(trainer.optimizer) == 2.0**38
    torch.testing.assert_close(trainer.task.state_dict(), trainer_in("fp16").task.state_dict())


def test_it_learns_as_fp32_does():
    half, full = (train(tiny("gpt", precision=each)).status().metrics for each in ("fp16", "fp32"))
    assert half["val_loss"] == pytest.approx(full["val_loss"], abs=0.02)


def test_resuming_is_exact_while_the_scale_moves(monkeypatch):
    monkeypatch.setattr(optimizers, "STEPS_TO_DOUBLE", 2)
    config = tiny("gpt", precision="fp16", optimizer="muon")
    run = resume(resume(train(config, until=3), until=14))
    assert_same_run(run, train(config))
    scale = read_checkpoint(run.checkpoint_file(), optimizer=True).optimizer[optimizers.SCALE]
    assert 1 < scale / optimizers.FIRST_SCALE < 2**10  # it has risen, and has overflowed
