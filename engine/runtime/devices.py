"""Which devices can be used, and training across processes. Under torchrun, each process is a rank."""

import os
import shutil
import subprocess
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import psutil
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from engine.config import Config
from engine.errors import UserError


def find_device(name: str) -> str:
    """Return the torch device that the `device` setting means in this process."""
    if name == "cpu":
        return name
    if distributed.is_available() and distributed.is_initialized():
        return _device_of_this_rank(name)
    cards = usable_gpus()
    if name in ("auto", "cuda") and cards:
        return f"cuda:{cards[0]}" if cards[0] else "cuda"
    if name in ("auto", "mps") and torch.backends.mps.is_available():
        return "mps"
    if name == "auto":
        return "cpu"
    if name not in (f"cuda:{card}" for card in cards):
        raise _unusable(name)
    return name


def _device_of_this_rank(name: str) -> str:
    """Under torchrun, "cuda" means the GPU that `Ranks.join` selected for this process."""
    if name not in ("auto", "cuda"):
        raise UserError(f'Ranks cannot share device = "{name}". Under torchrun, use --set device=auto.')
    cards, ranks = len(usable_gpus()), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if not cards:
        if name == "cuda":
            raise _unusable(name)
        return "cpu"
    if cards < ranks:
        raise UserError(f"Each rank needs a GPU. Use --nproc-per-node {cards}, or --set device=cpu.")
    return "cuda"


def _unusable(name: str) -> UserError:
    card = int(name.partition(":")[2] or 0)
    way_on = "To go on without it, train with --set device=auto, or leave out --device."
    if name.startswith("cuda") and card in _cards():
        return UserError(f"{_no_kernels(card)} {way_on}")
    if name.startswith("cuda") and (hidden := _hidden_card()):
        return UserError(f"{hidden} {way_on}")
    return UserError(f'The device is "{name}", but torch finds no such GPU here. {way_on}')


def usable_gpus() -> list[int]:
    return [card for card in _cards() if _has_kernels(card)]


def unusable_gpu_notes() -> list[str]:
    """Return a message for each GPU that is present but cannot be used."""
    if hidden := _hidden_card():
        return [hidden]
    return [_no_kernels(card) for card in _cards() if not _has_kernels(card)]


def _hidden_card() -> str | None:
    """Explain a GPU that the driver sees and torch does not, as with pip's torch on Windows."""
    if _cards() or "CUDA_VISIBLE_DEVICES" in os.environ or not (name := _card_of_the_driver()):
        return None
    if torch.version.cuda:
        return (
            f"The {name} is not used: torch needs a driver for CUDA {torch.version.cuda}. Update the driver."
        )
    return f"The {name} is not used: this build of torch is for the CPU. pytorch.org has one for CUDA."


@cache
def _card_of_the_driver() -> str:
    if program := shutil.which("nvidia-smi"):
        with suppress(OSError, subprocess.SubprocessError):
            asked = [program, "--query-gpu=name", "--format=csv,noheader"]
            names = subprocess.check_output(
                asked, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=5
            )
            return names.decode(errors="replace").strip().partition("\n")[0].strip()
    return ""


def _cards() -> range:
    return range(torch.cuda.device_count() if torch.cuda.is_available() else 0)


def _has_kernels(card: int) -> bool:
    """Return whether torch runs on this GPU. sm_80 code runs on capability 8.x, compute_80 on 8.0 and up."""
    if torch.version.hip or not (targets := torch.cuda.get_arch_list()):
        return True
    capability = torch.cuda.get_device_capability(card)
    for target in targets:
        kind, _, number = target.partition("_")
        major, minor = divmod(int(number.rstrip("af")), 10)
        if capability >= (major, minor) and (kind == "compute" or capability[0] == major):
            return True
    return False


def _no_kernels(card: int) -> str:
    major, minor = torch.cuda.get_device_capability(card)
    return (
        f"This build of torch cannot run on cuda:{card}, which has compute capability {major}.{minor}. "
        "Install a build that can, from pytorch.org."
    )


def fast_precisions(device: str) -> list[str]:
    """List the precisions that the hardware supports, best first. Emulating another is ten times slower."""
    if device.startswith("cuda"):
        major, _ = torch.cuda.get_device_capability(device)
        return ["bf16", "fp16", "fp32"] if major >= 8 else ["fp16", "fp32"] if major == 7 else ["fp32"]
    vectorised = torch.backends.cpu.get_cpu_capability() == "AVX512"
    if device == "cpu" and vectorised and torch.cpu._is_avx512_bf16_supported():
        return ["bf16", "fp32"]
    return ["fp32"]


def cpu_count() -> int:
    """Return how many CPUs this process may run on."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


@dataclass
class Ranks:
    rank: int = 0
    count: int = 1
    signal: int = 0  # The signal that told this rank to stop, or 0. `sum` also shares it with the others.

    @classmethod
    def join(cls) -> "Ranks":
        """Join the process group. Gloo sends messages and CPU tensors, and NCCL, if present, GPU tensors."""
        if cards := usable_gpus():
            torch.cuda.set_device(cards[int(os.environ["LOCAL_RANK"]) % len(cards)])
        nccl = cards and distributed.is_nccl_available()
        distributed.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo")
        return cls(distributed.get_rank(), distributed.get_world_size())

    def close(self) -> None:
        """Leave the process group. Rank 0 first tells the other ranks to stop."""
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
        """Wrap the module in DDP. `may_skip_layers` allows unused layers, as in a mixture of experts."""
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
        """Send rank 0's message to all ranks, and return it."""
        box = [message]
        if self.count > 1:
            distributed.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]


ALONE = Ranks()  # A single process, without torchrun.
