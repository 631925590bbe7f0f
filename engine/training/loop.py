"""The training loop. `Trainer.take_step` is one step of it, for every model and every kind of data."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils import clip_grad_norm_

from engine.config import Config, TrainSettings
from engine.runtime.devices import ALONE, Ranks
from engine.tasks.base import Task
from engine.training.forward_backward import ForwardBackward, GetBatch, Steps
from engine.training.optimizers import Optimizer

Losses = NDArray[np.float32]  # Each step has a row: its loss, and then the task's other logged numbers.
SECONDS_PER_CALL = 0.04  # `take_some_steps` trains for about this long, and then returns to its caller.


class Trainer:
    def __init__(
        self, task: Task, ranks: Ranks = ALONE, step: int = 0, get_batch: GetBatch | None = None
    ) -> None:
        self.task = task  # The task holds the model, the data and the loss function.
        self.optimizer = Optimizer.of(task)
        self.forward_backward = ForwardBackward(task, self.optimizer, ranks, get_batch or task.get_batch)
        self.ranks = ranks  # These are the processes that train together. Without torchrun, there is one.
        self.step = step  # This many steps have been taken.
        self.set_config(task.config)

    def take_step(self, step: int, lr: float) -> Tensor:
        """Take one step of gradient descent, and return the losses to log."""
        self.optimizer.zero_grad()
        logged = []

        # A batch is usually one micro-batch. With gradient accumulation it is several, and their gradients
        # add up. Each micro-batch's loss is weighted by its share of the batch's targets.
        for batch, share in self.forward_backward.micro_batches(step, self.settings):
            # The forward pass runs the model and the task's loss function, as in tasks/next_token.py.
            # losses[0] is minimised. Any further numbers are only logged.
            losses = self.forward_backward.forward(batch) * share
            logged.append(losses.detach())

            # The backward pass adds the loss's gradient to `weight.grad`, for every weight.
            loss = losses[0] * self.forward_backward.loss_scale()  # The scale is 1, except in fp16.
            loss.backward()

        # In fp16 a gradient can overflow, and that step's update is then skipped.
        if self.forward_backward.gradients_are_usable():
            # Gradient clipping keeps one unusual batch from undoing the progress so far.
            if self.settings.clip:
                clip_grad_norm_(self.optimizer.parameters.values(), self.settings.clip)

            # The update moves each weight against its gradient. optimizers.py has SGD, AdamW and Muon.
            self.optimizer.step(self.settings, lr)

        return torch.stack(logged).sum(0)

    # The rest of this class decides when steps are taken.

    def take_some_steps(self, lr_at: Callable[[int], float], until: int) -> tuple[list[float], Losses]:
        """Take steps for about 40 ms, so that the caller can redraw, sample or stop between calls.

        It stops early at step `until`, or at a step where the run's settings change.
        """
        changes = (change.step for change in self.config.changes if change.step > self.step)
        stop = min(until, self.step + self.timer.steps_per_call, *changes)
        lrs = [lr_at(step) for step in range(self.step, stop)]
        self.ranks.broadcast((self.config.changes, lrs))  # Under torchrun, `follow_rank_zero` receives this.
        with self.timer.timing(len(lrs)):
            losses = self.take_steps(lrs)
        if any(change.step == self.step for change in self.config.changes):
            self.set_config(self.config)
        return lrs, losses

    def take_steps(self, lrs: list[float]) -> Losses:
        """Take one step at each of these learning rates."""
        self.task.runtime.activate()
        steps = range(self.step, self.step + len(lrs))
        with self.task.runtime.without_denormals():
            if not self.config.model.learns_by_gradient:  # An n-gram table counts all its data in one step.
                losses = torch.tensor([[self.forward_backward.loss_before(self.step, self.settings)]])
                self.task.fit_counts()
            elif self.numpy_steps:
                losses = self.numpy_steps(steps, lrs)
            else:
                self.task.train()  # This turns dropout on.
                losses = torch.stack([self.take_step(step, lr) for step, lr in zip(steps, lrs, strict=True)])
        self.step = steps.stop
        return self.ranks.sum(losses).cpu().numpy()  # Only here do we wait for a GPU.

    def follow_rank_zero(self) -> None:
        """Take the same steps as rank 0. Under torchrun, every other process runs this loop."""
        while message := self.ranks.broadcast(None):
            changes, lrs = message
            if changes:
                self.set_config(self.config.model_copy(update={"changes": changes}))
            self.take_steps(lrs)

    @property
    def config(self) -> Config:
        """The settings that the run began with. `config.changes` lists each later edit, with its step."""
        return self.task.config

    @property
    def settings(self) -> TrainSettings:
        """The [train] settings as they are at this step."""
        return self.current.train

    def set_config(self, config: Config) -> None:
        self.task.config = config
        self.current = config.at(self.step)
        self.timer = StepTimer()
        vars(self).pop("numpy_steps", None)  # Clear the cached property, which depends on the settings.

    @cached_property
    def numpy_steps(self) -> Steps | None:
        """A faster NumPy version of `take_step`, for a tiny MLP with SGD. Editing this file disables it."""
        return self.forward_backward.numpy_steps(
            self.settings, lambda get_batch: Trainer(self.task, get_batch=get_batch).take_step
        )


class StepTimer:
    """Measures the speed of training, to estimate how many steps fit in SECONDS_PER_CALL."""

    def __init__(self) -> None:
        self.steps_per_call = 1  # The next call of `take_some_steps` takes at most this many steps.
        self.last_seconds = 0.0
        self._steps = self._seconds = 0.0

    @property
    def steps_per_second(self) -> float:
        return self._steps / max(self._seconds, 1e-9)

    @contextmanager
    def timing(self, steps: int) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.last_seconds = time.perf_counter() - started
        # These sums decay, so their ratio is a moving average of the speed.
        self._steps = 0.95 * self._steps + steps
        self._seconds = 0.95 * self._seconds + self.last_seconds
        fitting_steps = int(SECONDS_PER_CALL * steps / max(self.last_seconds, 1e-9))
        self.steps_per_call = max(1, min(4 * self.steps_per_call, fitting_steps))
