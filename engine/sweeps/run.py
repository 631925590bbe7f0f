"""Training a sweep's runs.

Every process walks the same list and trains whichever run it can lock, so they need no other coordination.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from engine.config import Config
from engine.events import Notice, Progress, SweepReport, Working
from engine.runs.folder import RunBusyError, RunFolder
from engine.sweeps.compare import rows
from engine.sweeps.plan import Variants, lay_out
from engine.training.objective import Job
from engine.training.opening import open_session
from engine.training.runtime import ALL_THREADS, Runtime

REPORT_SECONDS = 0.5
MOST_HELPERS = 7
HELPER_SAVING_SECONDS = 1.0


def sweep(config: Config, name: str, variants: Variants, seeds: int, root: Path) -> Job[SweepReport]:
    yield Working("planning the sweep")
    folder, arms = lay_out(config, name, variants, seeds, root)
    runs = [arm.runs[seed] for seed in range(seeds) for arm in arms]  # every variant shows up early
    with closing(_Helpers(runs)) as helpers:
        report_at, done, under_way = 0.0, 0, 0.0
        while any(map(_unfinished, runs)):
            with closing(train_free_runs(runs, helpers.use_idle_cores)) as job:
                for event in job:
                    if (now := time.monotonic()) >= report_at:
                        counted, done = done, sum(not _unfinished(run) for run in runs)
                        under_way *= done == counted
                        yield SweepReport(folder, rows(arms), done=False)
                        report_at = now + max(REPORT_SECONDS, len(runs) / 200)
                    if isinstance(event, Progress):
                        under_way = max(under_way, event.step / event.total_steps)
                    elif isinstance(event, Notice):
                        yield event
                    fraction = min(1.0, (done + under_way) / len(runs))
                    yield Working(f"sweep: {done} of {len(runs)} runs done", fraction)
            time.sleep(0.02)  # any that are left belong to other processes
    report = SweepReport(folder, rows(arms), done=True)
    yield report
    return report


def train_free_runs(runs: list[RunFolder], opened: Callable[[Runtime], None] = lambda _: None) -> Job[None]:
    for run in filter(_unfinished, runs):
        yield Working("looking for a free run")
        if run.is_locked():
            continue
        with suppress(RunBusyError), closing((yield from open_session(run))) as session:
            opened(session.objective.runtime)
            if session.state().status.status != "diverged":  # as it may have since the look above
                yield from session.train()


def _unfinished(run: RunFolder) -> bool:
    return run.status().status not in ("finished", "diverged")


class _Helpers:
    """Processes that stop when their input closes, which it also does if this one is killed."""

    def __init__(self, runs: list[RunFolder]) -> None:
        self._runs = runs
        self._processes: list[subprocess.Popen[bytes]] = []

    def use_idle_cores(self, runtime: Runtime) -> None:
        if runtime.device == "cpu" and not self._processes:
            waiting = sum(map(_unfinished, self._runs)) - 1
            for _ in range(min(MOST_HELPERS, ALL_THREADS // runtime.threads - 1, waiting)):
                self._start()

    def close(self) -> None:
        for process in self._processes:  # all at once, so that they save side by side
            assert process.stdin
            process.stdin.close()
        deadline = time.monotonic() + HELPER_SAVING_SECONDS
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0.0, deadline - time.monotonic()))

    def _start(self) -> None:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "engine.sweeps.helper"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,  # a run that it fails on falls to this process, which reports why
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same, on Windows
        )
        self._processes.append(process)
        assert process.stdin
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps([str(run.path) for run in self._runs]).encode() + b"\n")
