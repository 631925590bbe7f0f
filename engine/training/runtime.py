"""Where and how a model computes: device, precision and threads. All three change the numbers slightly."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from engine.config import Config
from engine.errors import UserError

ALL_THREADS = torch.get_num_threads()
# Multiply-adds in one forward pass that make another thread, or bf16, worth its overhead.
WORK_PER_THREAD = 20_000_000
WORK_FOR_BF16 = 20_000_000


@dataclass(frozen=True)
class Runtime:
    device: str
    precision: str
    threads: int

    def activate(self) -> None:
        """Jobs take turns on one thread, so each sets its own thread count before it computes."""
        if torch.get_num_threads() != self.threads:
            torch.set_num_threads(self.threads)

    def autocast(self) -> AbstractContextManager[Any]:
        if self.precision == "fp32":
            return nullcontext()
        return torch.autocast(torch.device(self.device).type, torch.bfloat16)

    def seed(self, seed: int) -> None:
        """Seeds the generator that dropout draws from on this device."""
        if self.device == "cpu":
            torch.default_generator.manual_seed(seed)
        elif self.device == "mps":
            torch.mps.manual_seed(seed)
        else:
            with torch.cuda.device(self.device):
                torch.cuda.manual_seed(seed)

    def require_memory(self, needed: int, what: str, advice: str) -> None:
        if self.device.startswith("cuda"):
            free = torch.cuda.mem_get_info(self.device)[0] + torch.cuda.memory_reserved(self.device)
        else:
            free = psutil.virtual_memory().available
        if needed > free:
            raise UserError(
                f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {self.device} has "
                f"{free / 1e9:,.1f} GB free. {advice}"
            )


def find_device(name: str) -> str:
    gpus = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name == "auto":
        return "cuda" if gpus else "mps" if torch.backends.mps.is_available() else "cpu"
    missing_gpu = name.startswith("cuda") and int(name.partition(":")[2] or 0) >= gpus
    if missing_gpu or (name == "mps" and not torch.backends.mps.is_available()):
        raise UserError(f'device = "{name}", but torch finds no such GPU here. Use --set device=auto.')
    return name


def has_fast_bf16(device: str) -> bool:
    if device.startswith("cuda"):
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # Emulated bf16 is over ten times slower than fp32.
    vectorised = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return device == "cpu" and vectorised and torch.cpu._is_avx512_bf16_supported()


def choose_runtime(config: Config, work: int, recorded: Runtime | None = None) -> Runtime:
    """A run keeps what it `recorded`, so that it resumes exactly, unless a setting or the device says no.

    The choice never depends on the machine's load, or one seed would give different results.
    """
    small = work < WORK_PER_THREAD
    # A GPU spends longer launching a tiny model's kernels than a CPU spends running them.
    on_cpu = config.device == "auto" and (recorded.device == "cpu" if recorded else small)
    device = find_device("cpu" if on_cpu else config.device)
    precision = "bf16" if work >= WORK_FOR_BF16 and has_fast_bf16(device) else "fp32"
    threads = min(ALL_THREADS, 1 + work // WORK_PER_THREAD)
    if recorded and recorded.device == device:
        precision, threads = recorded.precision, recorded.threads
    if config.train.precision != "auto":
        precision = config.train.precision
    return Runtime(device, precision, config.train.threads or threads)
