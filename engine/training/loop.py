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
from engine.training.forward_backward import Draw, ForwardBackward, Steps
from engine.training.optimizers import Optimizer

Losses = NDArray[np.float32]  # a row for each step: the loss, then any parts of it that are logged
BURST_SECONDS = 0.04


class Trainer:
    def __init__(self, task: Task, ranks: Ranks = ALONE, step: int = 0, draw: Draw | None = None) -> None:
        self.task = task  # the model, its data and its loss
        self.optimizer = Optimizer.of(task)
        self.passes = ForwardBackward(task, self.optimizer, ranks, draw or task.draw)
        self.ranks = ranks
        self.step = step  # how many are done
        self.use(task.config)

    def take_step(self, step: int, lr: float) -> Tensor:
        """Take one step of gradient descent, and return the losses to log."""
        self.optimizer.zero_grad()
        logged = []

        # A batch is usually one micro-batch. With gradient accumulation it is several, and their gradients
        # add up. Each counts by its share of the batch's targets.
        for batch, share in self.passes.micro_batches(step, self.settings):
            # The forward pass gives the loss to minimise, and then any parts of it that are charted.
            losses = self.passes.forward(batch) * share
            logged.append(losses.detach())

            # The backward pass adds the loss's gradient to `weight.grad`, for every weight.
            loss = losses[0] * self.passes.loss_scale()  # the scale is 1, except in fp16
            loss.backward()

        # In fp16 a gradient can overflow, and that step's update is then skipped.
        if self.passes.gradients_are_usable():
            # Gradient clipping keeps one odd batch from undoing the rest.
            if self.settings.clip:
                clip_grad_norm_(self.optimizer.parameters.values(), self.settings.clip)

            # The update moves each weight against its gradient. optimizers.py has the rules.
            self.optimizer.step(self.settings, lr)

        return torch.stack(logged).sum(0)

    # The rest of this class decides when steps are taken. Under torchrun, each process is called a rank.

    def burst(self, lr_at: Callable[[int], float], until: int) -> tuple[list[float], Losses]:
        """Takes as many steps as fit in a moment, so that the caller can draw, sample or stop in between."""
        changes = (change.step for change in self.config.changes if change.step > self.step)
        lrs = [lr_at(step) for step in range(self.step, min(until, self.step + self.timer.size, *changes))]
        self.ranks.broadcast((self.config.changes, lrs))  # to `follow`
        with self.timer.timing(len(lrs)):
            losses = self.advance(lrs)
        if any(change.step == self.step for change in self.config.changes):
            self.use(self.config)
        return lrs, losses

    def advance(self, lrs: list[float]) -> Losses:
        """One step at each learning rate."""
        self.task.runtime.activate()
        steps = range(self.step, self.step + len(lrs))
        with self.task.runtime.without_denormals():
            if not self.config.model.learns_by_gradient:
                losses = torch.tensor([[self.passes.loss_before(self.step, self.settings)]])
                self.task.count()
            elif self.numpy_steps:
                losses = self.numpy_steps(steps, lrs)
            else:
                self.task.train()  # This turns dropout on.
                losses = torch.stack([self.take_step(step, lr) for step, lr in zip(steps, lrs, strict=True)])
        self.step = steps.stop
        return self.ranks.sum(losses).cpu().numpy()  # the only time that a burst waits for a GPU

    def follow(self) -> None:
        """Under torchrun, the other ranks take the bursts that rank 0 announces, until it says None."""
        while burst := self.ranks.broadcast(None):
            changes, lrs = burst
            if changes:
                self.use(self.config.model_copy(update={"changes": changes}))
            self.advance(lrs)

    # The settings in force

    @property
    def config(self) -> Config:
        """The run's first settings, and its `changes`: edits to them, each from some step on."""
        return self.task.config

    @property
    def settings(self) -> TrainSettings:
        return self.current.train

    def use(self, config: Config) -> None:
        self.task.config, self.current = config, config.at(self.step)
        self.timer = BurstTimer()
        vars(self).pop("numpy_steps", None)  # Other settings may not allow it.

    @cached_property
    def numpy_steps(self) -> Steps | None:
        """For a tiny MLP with plain SGD: the same steps in NumPy. Any edit to this file turns that off."""
        return self.passes.numpy_steps(self.settings, lambda draw: Trainer(self.task, draw=draw).take_step)


class BurstTimer:
    def __init__(self) -> None:
        self.size = 1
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
        self._steps = 0.95 * self._steps + steps
        self._seconds = 0.95 * self._seconds + self.last_seconds
        self.size = max(1, min(4 * self.size, int(BURST_SECONDS * steps / max(self.last_seconds, 1e-9))))
