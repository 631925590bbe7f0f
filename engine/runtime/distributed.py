"""Training across processes, as started by torchrun. A lone process is the case of one rank."""

import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from engine.config import Config
from engine.errors import UserError
from engine.runtime.devices import usable_cards


@dataclass
class Ranks:
    rank: int = 0
    count: int = 1
    signal: int = 0  # one that this rank has received; after `sum`, one that any rank has

    @classmethod
    def join(cls) -> "Ranks":
        """Gloo carries messages and CPU tensors; NCCL carries those on a GPU, except on Windows."""
        if cards := usable_cards():
            torch.cuda.set_device(cards[int(os.environ["LOCAL_RANK"]) % len(cards)])
        nccl = cards and distributed.is_nccl_available()
        distributed.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo")
        return cls(distributed.get_rank(), distributed.get_world_size())

    def close(self) -> None:
        """On rank 0, this also tells the others that there is nothing more to do."""
        if self.count > 1:
            if self.rank == 0:
                self.broadcast(None)
            distributed.destroy_process_group()

    def require_shareable(self, config: Config) -> None:
        if self.count > 1 and not config.model.learns_by_gradient:
            raise UserError(f"{config.model.name} has no gradients to share. Run it without torchrun.")
        if config.train.batch_size < self.count:
            raise UserError(
                f"train.batch_size is the global batch, so {self.count} ranks need at least that."
            )

    def wrap(self, module: nn.Module, may_skip_layers: bool) -> nn.Module:
        """A batch may leave some layers unused, as it does the experts that no token was routed to."""
        if self.count == 1:
            return module
        return DistributedDataParallel(
            module, broadcast_buffers=False, find_unused_parameters=may_skip_layers
        )

    def no_sync(self, module: nn.Module) -> AbstractContextManager[Any]:
        return module.no_sync() if isinstance(module, DistributedDataParallel) else nullcontext()

    def sum(self, values: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(values)
            signal = torch.tensor(self.signal)
            distributed.all_reduce(signal, distributed.ReduceOp.MAX)
            self.signal = self.signal or int(signal)
        return values

    def broadcast(self, message: Any) -> Any:
        """Rank 0's message, on every rank."""
        box = [message]
        if self.count > 1:
            distributed.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]


ALONE = Ranks()
