"""The forward and backward passes with gradient accumulation, DDP, mixed precision and torch.compile."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from engine.config import TrainSettings
from engine.config.own import OWN
from engine.errors import UserError
from engine.fast import checked_numpy_steps
from engine.models.base import evaluating
from engine.models.layers import batch_norms
from engine.runtime.devices import Ranks
from engine.runtime.plan import require_memory_to_step
from engine.tasks.base import Task
from engine.training.optimizers import Optimizer, current_loss_scale, update_loss_scale

GetBatch = Callable[[int, int, slice], Any]  # This is the signature of Task.get_batch.
TakeStep = Callable[[int, float], Tensor]  # This is the signature of Trainer.take_step.
Steps = Callable[[range, list[float]], Tensor]  # Given steps and their learning rates, it returns losses.


class ForwardBackward:
    def __init__(self, task: Task, optimizer: Optimizer, ranks: Ranks, get_batch: GetBatch) -> None:
        self.task, self.ranks, self.get_batch = task, ranks, get_batch
        self._optimizer = optimizer
        self._module = ranks.wrap(task, may_skip_layers=task.config.model.family == OWN)
        self._call: Callable[[Any], Tensor] = self._module
        self._prepared_for: tuple[int, int] | None = None
        self._scales_loss = task.runtime.precision == "fp16"

    def micro_batches(self, step: int, train: TrainSettings) -> Iterator[tuple[Any, float]]:
        """Yield this process's micro-batches of a step, each with its share of the whole batch's targets."""
        config, ranks = self.task.config, self.ranks
        self.prepare(train)
        batches = [self.get_batch(step, train.batch_size, part) for part in self.parts(train)]
        if not self.task.model.training:  # A task may have sampled from the model to make its batch.
            self.task.train()
        total = sum(batch.count for batch in batches)
        mine = range(ranks.rank, len(batches), ranks.count)
        for number in mine:
            if config.model.is_random or config.finetune:
                # Dropout is seeded from the step, so a checkpoint needs no random state.
                self.task.runtime.seed(hash((config.seed, step, number)) % 2**63)
            with nullcontext() if number == mine[-1] else ranks.no_sync(self._module):
                yield batches[number], batches[number].count / total
        # Undo the loss scale. Also undo DDP's averaging, since the weighted gradients must be summed.
        if (scale := self.loss_scale() / ranks.count) != 1:
            for gradient in self._optimizer.gradients():
                gradient.div_(scale)

    def forward(self, batch: Any) -> Tensor:
        with self.task.runtime.autocast():
            losses = self._call(batch)
        # Let `backward` run even if a bug has detached the loss. The overfit check reports such a bug.
        return losses if losses.requires_grad else losses.requires_grad_()

    def loss_scale(self) -> float:
        return current_loss_scale(self._optimizer) if self._scales_loss else 1.0

    def gradients_are_usable(self) -> bool:
        return not self._scales_loss or update_loss_scale(self._optimizer)

    def gradient(self, step: int, train: TrainSettings) -> Tensor:
        """Leave a step's gradients on the weights for a probe to inspect, and return its losses."""
        self.task.train()
        self._optimizer.zero_grad()
        logged = []
        for batch, share in self.micro_batches(step, train):
            logged.append(self.forward(batch) * share)
            torch.autograd.backward(logged[-1][0] * self.loss_scale())
        return torch.stack(logged).detach().sum(0)

    def loss_before(self, step: int, train: TrainSettings) -> float:
        """Return the model's current loss on the first few examples of a step's batch, without training."""
        self.task.runtime.activate()
        with evaluating(self.task), self.task.runtime.autocast():
            few = slice(0, min(self.parts(train)[0].stop, 4))
            return float(self.task(self.get_batch(step, train.batch_size, few))[0])

    def parts(self, train: TrainSettings) -> list[slice]:
        """Cut the batch into micro-batches: one for each process and each round of gradient accumulation."""
        size = train.batch_size
        count = self.ranks.count * min(train.accumulate, size // self.ranks.count)
        return [slice(size * n // count, size * (n + 1) // count) for n in range(count)]

    def require_whole_batches(self, train: TrainSettings) -> None:
        """Refuse micro-batches of one example if the model has batch norm, which needs several."""
        parts, model = self.parts(train), self.task.model
        if parts[0].stop == 1 and not model.sequential and batch_norms(model):
            shared = f", which is {train.batch_size} shared out in {len(parts)} parts" if parts[1:] else ""
            raise UserError(
                "Batch norm cannot train on one example at a time: the example would be its own mean. "
                f"Raise train.batch_size{shared}, or use layer norm."
            )

    def prepare(self, train: TrainSettings) -> None:
        """Check memory and compile, once for each size of batch."""
        if self._prepared_for == (train.batch_size, train.accumulate):
            return
        self.require_whole_batches(train)
        require_memory_to_step(self.task.plan, self.task, train)
        if train.compile:
            # A CUDA graph replays a whole pass in one launch. It reuses its buffers, which rules out gradient
            # accumulation, and each new batch shape needs a new graph.
            graphs = self.task.runtime.device.startswith("cuda") and len(self.parts(train)) == 1
            graphs = graphs and self.task.has_few_shapes
            self._call = torch.compile(self._module, mode="reduce-overhead" if graphs else "default")
        self._prepared_for = train.batch_size, train.accumulate

    def numpy_steps(self, train: TrainSettings, new_loop: Callable[[GetBatch], TakeStep]) -> Steps | None:
        """Return the NumPy step if it may be used. `new_loop` builds a torch step to check it against."""
        task, runtime = self.task, self.task.runtime
        has_extras = any((train.clip, train.weight_decay, train.label_smoothing, train.compile))
        is_plain_sgd = train.optimizer == "sgd" and not has_extras and len(self.parts(train)) == 1
        is_on_one_core = (runtime.device, runtime.precision, runtime.threads) == ("cpu", "fp32", 1)
        is_plain_task = task.has_few_shapes and len(task.series) == 1 and not task.config.finetune
        if not (is_plain_sgd and is_on_one_core and is_plain_task):
            return None
        trial = task.train().get_batch(0, 32, slice(0, 32))
        sgd = checked_numpy_steps(task.model, trial.inputs, trial.targets, new_loop(lambda *_: trial))
        if sgd is None:
            return None
        self.prepare(train)

        def take_steps(steps: range, lrs: list[float]) -> Tensor:
            batches = [self.get_batch(step, train.batch_size, slice(0, train.batch_size)) for step in steps]
            inputs = torch.stack([batch.inputs for batch in batches])
            targets = torch.stack([batch.targets for batch in batches])
            return sgd(inputs, targets[:, :, 0], lrs)

        return take_steps
