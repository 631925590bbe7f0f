"""How long torch's threads spin while they wait for each other. This never changes a result."""

import os
import time
from pathlib import Path

LOAD_FILE = Path("/proc/loadavg")
# A thread that sleeps is slow to wake. But one that spins while its partner waits for a core is far worse.
ALONE_SPINS, CROWDED_SPINS = 30_000, 1000


def choose_spin_count() -> None:
    """Call before torch is imported: OpenMP on Linux reads this once."""
    if "GOMP_SPINCOUNT" not in os.environ and LOAD_FILE.exists():
        alone = any(_runnable_threads() <= 1 for _ in range(5))
        os.environ["GOMP_SPINCOUNT"] = str(ALONE_SPINS if alone else CROWDED_SPINS)


def _runnable_threads() -> int:
    """At this instant, ours included. The load average would still show a job that has ended."""
    time.sleep(0.001)
    return int(LOAD_FILE.read_text().split()[3].partition("/")[0])
