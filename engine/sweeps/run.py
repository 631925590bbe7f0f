"""Run a sweep from start to end, with worker processes on the idle cores."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from engine.config import Config
from engine.errors import MachineError, UserError
from engine.events import DataNotes, Notice, Progress, SweepReport, SweepRow, Unsaved, Working
from engine.job import Job
from engine.runs.folder import RunFolder
from engine.runtime.choice import ALL_THREADS, Runtime
from engine.sweeps.compare import rows
from engine.sweeps.members import lay_out, remove_if_no_runs
from engine.sweeps.plan import Variants
from engine.sweeps.queue import RunQueue, kept_notes

REPORT_SECONDS = 0.5
MOST_WORKERS = 7
WORKER_SAVING_SECONDS = 1.0


def sweep(config: Config, name: str, variants: Variants, seeds: int, root: Path) -> Job[SweepReport]:
    """Train every variant. Report any that cannot be trained, and raise an error only if none can."""
    folder, slots = yield from lay_out(config, name, variants, seeds, root)  # one slot for each variant
    if folder is None:
        raise UserError(_failure_message(rows([slot.variant_runs({}) for slot in slots])))
    seed_by_seed = zip(*(slot.runs.values() for slot in slots if slot.runs), strict=True)
    queue = RunQueue([run for runs in seed_by_seed for run in runs])  # Each variant gets a result early.

    def report(*, done: bool = False) -> SweepReport:
        return SweepReport(folder, rows([slot.variant_runs(queue.failures) for slot in slots]), done)

    yield from _train(queue, report)
    if queue.out_of_memory:
        raise MachineError("\n".join(f"{path}: {queue.failures[path]}" for path in queue.out_of_memory))
    yield DataNotes(kept_notes(folder))
    for path in queue.failures:
        RunFolder(path).discard_if_unstarted()
    for run in (run for slot in slots for run in slot.altered_runs()):
        queue.failures.setdefault(run.path, f"{run.path.name} was changed meanwhile. Repeat the sweep.")
    final = report(done=True)
    if not any(row.run_dirs for row in final.rows):
        remove_if_no_runs(folder)
        raise UserError(_failure_message(final.rows))
    return final


def _train(queue: RunQueue, report: Callable[[], SweepReport]) -> Job[None]:
    total = len(queue.runs)
    with closing(_Workers(queue)) as workers:
        report_at = under_way = 0.0  # `under_way` is the share of the current run that is done.
        done = 0
        while queue.waiting():
            with closing(queue.train_free_runs(workers.use_idle_cores)) as job:
                for event in job:
                    if (now := time.monotonic()) >= report_at:
                        if (ended := total - queue.waiting()) != done:
                            done, under_way = ended, 0.0
                        yield report()
                        report_at = now + max(REPORT_SECONDS, total / 200)
                    if isinstance(event, Progress):
                        under_way = max(under_way, event.step / event.total_steps)
                    elif isinstance(event, Notice | DataNotes | Unsaved):
                        yield event
                    yield Working(f"sweep: {done} of {total} runs done", min(1.0, (done + under_way) / total))
            time.sleep(0.02)  # Other processes are training any runs that are left.


def _failure_message(failed: tuple[SweepRow, ...]) -> str:
    if len({row.error for row in failed}) == 1:
        return str(failed[0].error)
    return "\n".join(["No variant could be trained.", *(f"{row.label}: {row.error}" for row in failed)])


class _Workers:
    """Worker processes. Each stops when its input is closed, which also happens if this process is killed."""

    def __init__(self, queue: RunQueue) -> None:
        self._queue = queue
        self._processes: list[subprocess.Popen[bytes]] = []

    def use_idle_cores(self, runtime: Runtime) -> None:
        if runtime.device == "cpu" and not self._processes:
            waiting = self._queue.waiting() - 1
            for _ in range(min(MOST_WORKERS, ALL_THREADS // runtime.threads - 1, waiting)):
                self._start()

    def close(self) -> None:
        for process in self._processes:  # Stop them all first, so that they save in parallel.
            assert process.stdin
            process.stdin.close()
        deadline = time.monotonic() + WORKER_SAVING_SECONDS
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0.0, deadline - time.monotonic()))

    def _start(self) -> None:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "engine.sweeps.queue"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,  # If a run fails there, this process retries it and reports why.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # a new session, on Windows
        )
        self._processes.append(process)
        assert process.stdin
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps([str(run.path) for run in self._queue.runs]).encode() + b"\n")
