"""Tunes the process's memory allocator, and measures how much memory is still free."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import psutil

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # These are mallopt's parameters, from malloc.h.
OWN_CGROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
CGROUP_LIMIT_FILES = {"memory": "memory.limit_in_bytes", "": "memory.max"}  # cgroups v1 and v2
Function = TypeVar("Function", bound=Callable[..., object])


def keep_freed_memory() -> None:
    """Make glibc reuse freed memory. Call this before any thread starts.

    By default glibc returns each large block to the system, so every step of GPT-1 would page in over a
    gigabyte again. Only the first arena can keep such blocks, so all threads are made to share it.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(M_ARENA_MAX, 1)
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**30)


def release_freed_memory() -> None:
    """Return the memory that `keep_freed_memory` held back, so that the system counts it as free."""
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)


def free_memory() -> int:
    """Return how many more bytes this process can allocate."""
    system, own = psutil.virtual_memory(), psutil.Process().memory_info()
    free = system.available
    if sys.platform == "darwin":
        # macOS keeps little memory available, and frees more on demand by compressing other programs.
        free = max(free, system.total - system.wired - own.rss)
    if sys.platform == "linux":
        address_space, _ = psutil.Process().rlimit(psutil.RLIMIT_AS)
        if address_space != psutil.RLIM_INFINITY:
            free = min(free, address_space - own.vms)
        free = min([free, *(limit - own.rss for limit in _cgroup_limits())])
    return max(0, int(free))


def _cgroup_limits() -> Iterator[int]:
    """Yield the memory limits of any container or cluster job that this process runs in."""
    for line in _read(OWN_CGROUPS).splitlines():
        _, controller, group = line.split(":", 2)
        if name := CGROUP_LIMIT_FILES.get(controller):
            own = Path(group.lstrip("/"))
            limits = (_read(CGROUPS / controller / folder / name) for folder in (own, *own.parents))
            yield from (int(limit) for limit in limits if limit.isdigit())


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def with_large_stack_frame(function: Function) -> Function:
    """Give a function a large frame, so that the calls it makes never need another block of stack.

    CPython maps and unmaps 16 kB whenever calls cross a block's edge. Importing torch can do so 10,000 times.
    """
    function.__code__ = function.__code__.replace(co_stacksize=2**16 + 1)
    return function
