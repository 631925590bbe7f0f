"""How the process gets its memory, and how much more it can get."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import psutil

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8
OWN_CGROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
CGROUP_LIMIT_FILES = {"memory": "memory.limit_in_bytes", "": "memory.max"}  # versions 1 and 2
Function = TypeVar("Function", bound=Callable[..., object])


def keep_freed_memory() -> None:
    """Call before any thread starts.

    glibc hands each large block back to the system when it is freed, so every step of GPT-1 would fault in
    over a gigabyte again. Only its first arena can keep such blocks, hence one arena for all threads.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(M_ARENA_MAX, 1)
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**30)


def release_freed_memory() -> None:
    """Hands back what `keep_freed_memory` kept, so that the system counts it as free."""
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)


def free_memory() -> int:
    """How many more bytes this process can take."""
    system, own = psutil.virtual_memory(), psutil.Process().memory_info()
    free = system.available
    if sys.platform == "darwin":
        # macOS keeps little memory available, and compresses other programs' when more is asked for.
        free = max(free, system.total - system.wired - own.rss)
    if sys.platform == "linux":
        address_space, _ = psutil.Process().rlimit(psutil.RLIMIT_AS)
        if address_space != psutil.RLIM_INFINITY:
            free = min(free, address_space - own.vms)
        free = min([free, *(limit - own.rss for limit in _cgroup_limits())])
    return max(0, int(free))


def _cgroup_limits() -> Iterator[int]:
    """A container or a cluster's job is killed at its limit, however much the machine has."""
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


def with_roomy_stack(function: Function) -> Function:
    """CPython maps and unmaps a 16 kB block of stack each time that calls cross its edge, and importing torch
    may do so ten thousand times. One large frame gets a block with room to spare for all that it calls.
    """
    function.__code__ = function.__code__.replace(co_stacksize=2**16 + 1)
    return function
