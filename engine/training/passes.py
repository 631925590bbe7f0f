"""Forward and backward passes as they really run: in parts, across ranks, in 16 bits, or compiled."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from engine.config import TrainSettings
from engine.config.own import OWN
from engine.errors import UserError
from engine.models.base import evaluating
from engine.models.layers import batch_norms
from engine.training import loss_scale
from engine.training.objective import Objective
from engine.training.optimizers import Optimizer
from engine.training.ranks import Ranks
from engine.training.room import require_room_to_step

Draw = Callable[[int, int, slice], Any]  # as Objective.draw


class Passes:
    def __init__(self, objective: Objective, optimizer: Optimizer, ranks: Ranks, draw: Draw) -> None:
        self.objective, self.ranks, self.draw = objective, ranks, draw
        self._optimizer = optimizer
        self._module = ranks.wrap(objective, may_skip_layers=objective.config.model.family == OWN)
        self._call: Callable[[Any], Tensor] = self._module
        self._prepared_for: tuple[int, int] | None = None
        self._scales_loss = objective.runtime.precision == "fp16"

    def micro_batches(self, step: int, train: TrainSettings) -> Iterator[tuple[Any, float]]:
        """This rank's parts of a step's batch, each with its share of the whole."""
        config, ranks = self.objective.config, self.ranks
        self.prepare(train)
        batches = [self.draw(step, train.batch_size, part) for part in self.parts(train)]
        total = sum(batch.count for batch in batches)
        mine = range(ranks.rank, len(batches), ranks.count)
        for number in mine:
            if config.model.is_random or config.finetune:
                # Seeded afresh, so that no state needs saving and nothing else can disturb it.
                self.objective.runtime.seed(hash((config.seed, step, number)) % 2**63)
            with nullcontext() if number == mine[-1] else ranks.no_sync(self._module):
                yield batches[number], batches[number].count / total
        # Ranks average their gradients, but each of them has only its share of the loss.
        if (scale := self.loss_scale() / ranks.count) != 1:
            for gradient in self._optimizer.gradients():
                gradient.div_(scale)

    def forward(self, batch: Any) -> Tensor:
        with self.objective.runtime.autocast():
            losses = self._call(batch)
        # No weight reaches the loss of a model that is detached by mistake. The overfit check reports that.
        return losses if losses.requires_grad else losses.requires_grad_()

    def loss_scale(self) -> float:
        return loss_scale.current(self._optimizer) if self._scales_loss else 1.0

    def gradients_are_usable(self) -> bool:
        return not self._scales_loss or loss_scale.update(self._optimizer)

    def gradient(self, step: int, train: TrainSettings) -> Tensor:
        """For the probes: leaves a step's gradient on the weights, with no update. Returns its losses."""
        self.objective.train()
        self._optimizer.zero_grad()
        logged = []
        for batch, share in self.micro_batches(step, train):
            logged.append(self.forward(batch) * share)
            torch.autograd.backward(logged[-1][0] * self.loss_scale())
        return torch.stack(logged).detach().sum(0)

    def loss_before(self, step: int, train: TrainSettings) -> float:
        """On a few examples of that step. A step's own loss says nothing about the weights that it leaves."""
        self.objective.runtime.activate()
        with evaluating(self.objective), self.objective.runtime.autocast():
            few = slice(0, min(self.parts(train)[0].stop, 4))
            return float(self.objective(self.draw(step, train.batch_size, few))[0])

    def parts(self, train: TrainSettings) -> list[slice]:
        """The batch, shared out between ranks and between rounds of accumulation."""
        size = train.batch_size
        count = self.ranks.count * min(train.accumulate, size // self.ranks.count)
        return [slice(size * n // count, size * (n + 1) // count) for n in range(count)]

    def require_whole_batches(self, train: TrainSettings) -> None:
        """Batch norm compares the examples that pass through it together."""
        parts, model = self.parts(train), self.objective.model
        if parts[0].stop == 1 and not model.sequential and batch_norms(model):
            shared = f", which is {train.batch_size} shared out in {len(parts)} parts" * (len(parts) > 1)
            raise UserError(
                "Batch norm cannot train on one example at a time: it would subtract it from itself. "
                f"Raise train.batch_size{shared}, or use layer norm."
            )

    def prepare(self, train: TrainSettings) -> None:
        """Once for each size of batch."""
        if self._prepared_for == (train.batch_size, train.accumulate):
            return
        self.require_whole_batches(train)
        require_room_to_step(self.objective, train)
        if train.compile:
            # CUDA graphs replay a whole pass in one launch, but reuse its buffers: one pass a step only.
            # And each shape of batch is recorded anew.
            graphs = self.objective.runtime.device.startswith("cuda") and len(self.parts(train)) == 1
            graphs = graphs and self.objective.has_few_shapes
            self._call = torch.compile(self._module, mode="reduce-overhead" if graphs else "default")
        self._prepared_for = train.batch_size, train.accumulate
