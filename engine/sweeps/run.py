"""Training a sweep's runs.

Every process walks the same list and trains whichever run it can lock, so they need no other coordination.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from engine.config import Config
from engine.events import SweepReport, Working
from engine.runs.folder import RunBusyError, RunFolder
from engine.sweeps.compare import rows
from engine.sweeps.plan import Variants, lay_out
from engine.training.objective import Job
from engine.training.opening import open_session
from engine.training.runtime import ALL_THREADS, Runtime

REPORT_SECONDS = 0.5
MOST_HELPERS = 7


def sweep(config: Config, name: str, variants: Variants, seeds: int, root: Path) -> Job[SweepReport]:
    yield Working("planning the sweep")
    folder, arms = lay_out(config, name, variants, seeds, root)
    runs = [arm.runs[seed] for seed in range(seeds) for arm in arms]  # every variant shows up early
    with ExitStack() as stack:
        helpers: list[None] = []

        def use_idle_cores(runtime: Runtime) -> None:
            if runtime.device == "cpu" and not helpers:
                waiting = sum(map(_unfinished, runs)) - 1
                count = min(MOST_HELPERS, ALL_THREADS // runtime.threads - 1, waiting)
                helpers.extend(stack.enter_context(_helper(runs)) for _ in range(count))

        report_at = 0.0
        while any(map(_unfinished, runs)):
            with closing(train_free_runs(runs, use_idle_cores)) as job:
                for event in job:
                    if (now := time.monotonic()) < report_at:
                        yield event
                        continue
                    yield SweepReport(folder, rows(arms), done=False)
                    report_at = now + max(REPORT_SECONDS, len(runs) / 200)
            time.sleep(0.02)  # any that are left belong to other processes
    report = SweepReport(folder, rows(arms), done=True)
    yield report
    return report


def train_free_runs(runs: list[RunFolder], opened: Callable[[Runtime], None] = lambda _: None) -> Job[None]:
    for number, run in enumerate(runs):
        working = Working(f"sweep: run {number + 1} of {len(runs)}", number / len(runs))
        if not _unfinished(run):
            continue
        yield working
        if run.is_locked():
            continue
        with suppress(RunBusyError), closing((yield from open_session(run))) as session:
            opened(session.objective.runtime)
            for _ in session.train():
                yield working


def _unfinished(run: RunFolder) -> bool:
    return run.status().status not in ("finished", "diverged")


@contextmanager
def _helper(runs: list[RunFolder]) -> Iterator[None]:
    """A process that stops when its input closes, which it also does if this one is killed."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "engine.sweeps.helper"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,  # a run that it fails on falls to this process, which reports why
        start_new_session=True,
    )
    assert process.stdin
    try:
        process.stdin.write(json.dumps([str(run.path) for run in runs]).encode() + b"\n")
        process.stdin.flush()
        yield
    finally:
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=1)
