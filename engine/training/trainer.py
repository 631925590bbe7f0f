"""The one training loop. Runs, probes and sweeps differ only in objective, batches and rates."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from engine.config import TrainSettings
from engine.models.bigram import Bigram
from engine.models.mlp import MLP
from engine.training import loss_scale, mlp_step
from engine.training.fitting import require_room_to_step
from engine.training.language import LanguageObjective
from engine.training.mlp_check import agrees_with_autograd
from engine.training.objective import Objective, looking
from engine.training.optimizers import Optimizer
from engine.training.ranks import ALONE, Ranks

COUNTING_CHUNK = 1 << 22


class Trainer:
    def __init__(self, objective: Objective, ranks: Ranks = ALONE) -> None:
        self.objective = objective
        self.settings: TrainSettings = objective.config.train
        self.draw: Callable[[int, int, slice], Any] = objective.draw
        self.step = 0
        self.optimizer = Optimizer(objective, self.settings.optimizer, objective.runtime.precision == "bf16")
        self._ranks = ranks
        self._module = ranks.wrap(objective)
        self._compiled: dict[str, Callable[[Any], Tensor]] = {}
        self._fitting: tuple[int, int] | None = None  # the batch size and parts that are known to fit
        self._scales_loss = objective.runtime.precision == "fp16"

    def advance(self, rates: list[float]) -> NDArray[np.float32]:
        """One step at each rate. Returns a row of losses per step, fetched from the device only once."""
        objective, train = self.objective, self.settings
        objective.runtime.activate()
        steps = range(self.step, self.step + len(rates))
        if isinstance(objective.model, Bigram):
            losses = self._count(objective.model)
        elif self.steps_by_hand():
            assert isinstance(objective.model, MLP)
            self._require_room()
            [part] = self._parts()
            batches = [self.draw(step, train.batch_size, part) for step in steps]
            losses = mlp_step.sgd_steps(objective.model, batches, rates)
        else:
            objective.train()
            losses = torch.stack([self._step(step, rate) for step, rate in zip(steps, rates, strict=True)])
        self.step = steps.stop
        return self._ranks.sum(losses).cpu().numpy()

    def steps_by_hand(self) -> bool:
        whole = len(self._parts()) == self._ranks.count == 1
        return whole and mlp_step.applies(self.objective, self.settings) and self._hand_step_agrees

    @cached_property
    def _hand_step_agrees(self) -> bool:
        return agrees_with_autograd(self.objective)

    def lead(self, rates: list[float]) -> NDArray[np.float32]:
        """Advance, with any other ranks following."""
        self._ranks.share((self.settings, rates))
        return self.advance(rates)

    def follow(self) -> None:
        """Take the steps that rank 0 leads, until it says None."""
        orders: tuple[TrainSettings, list[float]] | None
        while orders := self._ranks.share(None):
            self.settings, rates = orders
            self.advance(rates)

    def next_loss(self) -> float:
        """The loss on the coming batch. A step's own loss says nothing about the weights that it leaves."""
        self.objective.runtime.activate()
        with looking(self.objective), self.objective.runtime.autocast():
            some = slice(0, min(self._parts()[0].stop, 4))
            return float(self.objective(self.draw(self.step, self.settings.batch_size, some))[0])

    def gradient(self, step: int) -> Tensor:
        """Leaves a step's gradient on the parameters, and returns this rank's share of the loss."""
        objective, ranks = self.objective, self._ranks
        self._require_room()
        for parameter in self.optimizer.parameters.values():
            parameter.grad = None
        batches = [self.draw(step, self.settings.batch_size, part) for part in self._parts()]
        total = sum(batch.count for batch in batches)
        mine = list(enumerate(batches))[ranks.rank :: ranks.count]
        scale = loss_scale.current(self.optimizer) if self._scales_loss else 1
        shares = []
        for number, batch in mine:
            if objective.config.model.dropout or objective.config.finetune:
                # Seeded afresh, so that no state needs saving and nothing else can disturb it.
                objective.runtime.seed(hash((objective.config.seed, step, number)) % 2**63)
            last = number == mine[-1][0]
            with nullcontext() if last else ranks.no_sync(self._module):
                with objective.runtime.autocast():
                    share = self._forward(batch) * (batch.count / total)
                if share.requires_grad:
                    (share[0] * (ranks.count * scale)).backward()  # ranks average their gradients
            shares.append(share.detach())
        if self._scales_loss:
            loss_scale.unscale(self.optimizer)
        return shares[0] if len(shares) == 1 else torch.stack(shares).sum(0)

    def clip(self) -> None:
        if self.settings.clip:
            nn.utils.clip_grad_norm_(self.optimizer.parameters.values(), self.settings.clip, foreach=None)

    def _step(self, step: int, rate: float) -> Tensor:
        losses = self.gradient(step)
        if not self._scales_loss or loss_scale.update(self.optimizer):
            self.clip()
            self.optimizer.step(self.settings, rate)
        return losses

    def _forward(self, batch: Any) -> Tensor:
        losses: Tensor = (self._compiled_module() if self.settings.compile else self._module)(batch)
        return losses

    def _compiled_module(self) -> Callable[[Any], Tensor]:
        # CUDA graphs replay a whole pass in one launch, but reuse its buffers: one pass a step only.
        # Each shape is recorded anew, and a table's rows come in too many.
        on_cuda = self.objective.runtime.device.startswith("cuda")
        graphs = on_cuda and len(self._parts()) == 1 and self.objective.config.data.kind != "labelled"
        mode = "reduce-overhead" if graphs else "default"
        if mode not in self._compiled:
            self._compiled[mode] = torch.compile(self._module, mode=mode)
        return self._compiled[mode]

    def _require_room(self) -> None:
        if (batch := (self.settings.batch_size, self.settings.accumulate)) != self._fitting:
            require_room_to_step(self.objective, self.settings)
            self._fitting = batch

    def _parts(self) -> list[slice]:
        """The batch, shared out between ranks and between rounds of accumulation."""
        size = self.settings.batch_size
        count = self._ranks.count * min(self.settings.accumulate, size // self._ranks.count)
        return [slice(size * n // count, size * (n + 1) // count) for n in range(count)]

    def _count(self, model: Bigram) -> Tensor:
        assert isinstance(self.objective, LanguageObjective)
        before = self.next_loss()
        stream = self.objective.examples("train").stream
        for start in range(0, len(stream), COUNTING_CHUNK):
            chunk = stream[start : start + COUNTING_CHUNK + 1].astype(np.int64)
            model.count(torch.from_numpy(chunk).to(self.objective.runtime.device))
        return torch.tensor([[before]])
