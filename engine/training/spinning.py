"""Sharing the cores with other jobs, on Linux. This never changes a result.

Between two operations, torch's threads spin while they wait for each other, since a thread that sleeps is
slow to wake. But beside another job, one spins away its turn while its partner waits for a core, and a step
takes many times as long. So they stop spinning for as long as the machine is crowded.
"""

import ctypes
import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
from threadpoolctl import ThreadpoolController

THREADS = Path("/proc/self/task")
LOOK_SECONDS = 0.2
CROWDED = 0.25  # in each second: how long our threads wait for a core, and how long other jobs run
CALM_LOOKS = 5  # in a row, before they spin again


@cache
def spin_only_when_alone() -> None:
    """Call once torch is imported."""
    if not THREADS.exists():
        return
    for openmp in ThreadpoolController().select(prefix="libgomp").lib_controllers[:1]:
        threading.Thread(target=_watch, args=(openmp.dynlib,), name="spinning", daemon=True).start()


def _watch(openmp: ctypes.CDLL) -> None:
    looks = _looks()
    for is_crowded in looks:
        if is_crowded:  # in a thread of its own, since its team lives as long as it does
            holder = threading.Thread(target=_hold_idle_team, args=(openmp, looks), daemon=True)
            holder.start()
            holder.join()


def _hold_idle_team(openmp: ctypes.CDLL, looks: Iterator[bool]) -> None:
    """OpenMP reads its spin count only once, but hardly spins while it has more threads than CPUs."""
    do_nothing = ctypes.CDLL(None).free  # of a null pointer
    openmp.GOMP_parallel(do_nothing, None, (os.cpu_count() or 1) + 1, 0)
    calm = 0
    for is_crowded in looks:
        calm = 0 if is_crowded else calm + 1
        if calm == CALM_LOOKS:
            return


def _looks() -> Iterator[bool]:
    """Whether the machine is crowded, a few times a second.

    Waiting alone is no proof: once our threads sleep between operations, waking up counts as waiting.
    """
    signs = (_seconds_waited, _seconds_of_other_jobs)
    while True:
        before = [sign() for sign in signs]
        time.sleep(LOOK_SECONDS)
        yield all(
            sign() - earlier > CROWDED * LOOK_SECONDS for sign, earlier in zip(signs, before, strict=True)
        )


def _seconds_of_other_jobs() -> float:
    everyone = psutil.cpu_times()
    return everyone.user + everyone.nice + everyone.system - time.process_time()


def _seconds_waited() -> float:
    """By this process's threads, while they were ready to run."""
    nanoseconds = 0
    for file in THREADS.glob("*/schedstat"):
        with suppress(OSError):  # the thread has ended
            nanoseconds += int(file.read_bytes().split()[1])
    return nanoseconds / 1e9
