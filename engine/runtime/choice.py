"""Where and how a model computes: device, precision and threads. All three change the numbers slightly."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from engine.config import Config
from engine.errors import MemoryInUseError, UserError
from engine.memory import free_memory, release_freed_memory
from engine.runtime.devices import cpu_count, fast_precisions, find_device, unusable_gpu_notes
from engine.text import counted

ALL_THREADS = torch.get_num_threads()
# "Work" is the multiply-adds of one forward pass. Above these, another thread, 16 bits or a GPU helps.
WORK_PER_THREAD = 20_000_000
WORK_FOR_16_BITS = 20_000_000
WORK_FOR_A_GPU = 400_000_000
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
USABLE_SHARE = 0.8  # At most this fraction of a device's memory is ever free, since the system needs some.
CUDA_WORKSPACE_BYTES = 300_000_000  # CUDA's libraries take about this much when they are first used.


class TooLargeError(UserError):
    """The work would not fit in the device's memory even if nothing else used any."""


@dataclass(frozen=True)
class Runtime:
    device: str
    precision: str
    threads: int

    def __str__(self) -> str:
        return f"{self.precision} on {self.device} with {counted(self.threads, 'thread')}"

    def activate(self) -> None:
        """Set torch's thread count. The count is global, so each job sets it before it computes."""
        if torch.get_num_threads() != self.threads:
            torch.set_num_threads(self.threads)

    def autocast(self) -> AbstractContextManager[Any]:
        if self.precision == "fp32":
            return nullcontext()
        return torch.autocast(torch.device(self.device).type, DTYPES[self.precision])

    @contextmanager
    def without_denormals(self) -> Iterator[None]:
        """Treat numbers under 1e-38 as zero. A confident model has such gradients, and they slow a CPU.

        This is done only if the run uses a single thread, since other threads may not inherit the setting.
        """
        torch.set_flush_denormal(self.threads == 1)
        try:
            yield
        finally:
            torch.set_flush_denormal(False)

    def seed(self, seed: int) -> None:
        """Seed the generator that dropout draws from on this device."""
        if self.device == "cpu":
            torch.default_generator.manual_seed(seed)
        elif self.device == "mps":
            torch.mps.manual_seed(seed)
        else:
            with torch.cuda.device(self.device):
                torch.cuda.manual_seed(seed)

    def require_memory(self, needed: int, what: str, advice: str) -> None:
        if needed <= self._memory()[0]:
            return
        release_freed_memory()
        free, total = self._memory()
        if needed <= free:
            return
        if self.device.startswith("cuda"):
            advice = f"{advice} To train on the CPU instead: --set device=cpu".strip()
        raise (MemoryInUseError if needed <= USABLE_SHARE * total else TooLargeError)(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {self.device} has "
            f"{free / 1e9:,.1f} GB free. {advice}"
        )

    def _memory(self) -> tuple[int, float]:
        """Return the device's free and total memory, in bytes."""
        if not self.device.startswith("cuda"):
            return free_memory(), psutil.virtual_memory().total
        try:
            unused, total = torch.cuda.mem_get_info(self.device)
        except torch.AcceleratorError:  # The GPU is too full even to open a context.
            return 0, math.inf
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return max(0, unused + cached - CUDA_WORKSPACE_BYTES), total


def choose_runtime(config: Config, work: int, recorded: Runtime | None = None) -> Runtime:
    """Choose a runtime for this much work. A resumed run keeps its `recorded` runtime where it can.

    The choice never depends on the machine's load, or one seed would give different results.
    """
    small = work < WORK_FOR_A_GPU
    # A GPU spends longer launching a small model's kernels than a CPU spends running them.
    on_cpu = config.device == "auto" and (recorded.device == "cpu" if recorded else small)
    device = find_device("cpu" if on_cpu else config.device)
    fast = fast_precisions(device)
    precision = fast[0] if work >= WORK_FOR_16_BITS else "fp32"
    threads = 1 + work // WORK_PER_THREAD
    if recorded and recorded.device == device:
        precision = recorded.precision if recorded.precision in fast else precision
        threads = recorded.threads
    if config.train.precision != "auto":
        precision = config.train.precision
    threads = min(config.train.threads, cpu_count()) if config.train.threads else min(threads, ALL_THREADS)
    return Runtime(device, precision, threads)


def runtime_notes(config: Config, work: int, runtime: Runtime, recorded: Runtime | None) -> Iterator[str]:
    """Yield a note wherever the runtime differs from what the settings or the run so far suggest."""
    if recorded and recorded != runtime:
        yield f"This run last used {recorded}. Here it uses {runtime}, so the last digits may differ."
    elif config.train.threads and config.train.threads > runtime.threads:
        yield f"train.threads = {config.train.threads} is more than the CPUs here, so it uses {runtime}."
    if runtime.precision not in fast_precisions(runtime.device):
        yield (
            f"{runtime.precision} can be ten times slower than fp32 on this {runtime.device}. "
            "To avoid it: --set train.precision=auto"
        )
    if config.device == "auto" and runtime.device == "cpu" and work >= WORK_FOR_A_GPU:
        yield from unusable_gpu_notes()
