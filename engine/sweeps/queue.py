"""Train a sweep's runs. This module is also the program that each worker process runs.

Every process walks the same list and trains whichever run it can lock, so they need no other coordination.
"""

import json
import os
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path

import numpy  # noqa: F401 (on Windows, importing it later would hang while a thread reads the input)

from engine.atomic import append
from engine.errors import explain, explain_or_raise, is_out_of_memory
from engine.events import DataNotes, Unsaved, Working
from engine.experiment.opening import open_session
from engine.job import Job
from engine.memory import keep_freed_memory
from engine.runs.folder import RunBusyError, RunFolder
from engine.runtime.choice import Runtime
from engine.user_code.consent import UntrustedCodeError

FILE_NAME = "notes.jsonl"  # This file in the sweep's folder collects every process's notes about the data.


class RunQueue:
    def __init__(self, runs: list[RunFolder]) -> None:
        self.runs = runs
        self.failures: dict[Path, str] = {}  # These are not saved, so the next start tries them again.
        self.out_of_memory: list[Path] = []  # the failures that leave the sweep unfinished

    def waiting(self) -> int:
        return sum(map(self._is_waiting, self.runs))

    def train_free_runs(self, on_open: Callable[[Runtime], None] = lambda _: None) -> Job[None]:
        for run in filter(self._is_waiting, self.runs):
            yield Working("looking for a free run")
            if run.is_locked():
                continue
            if run.stop_file.exists():  # Another of the sweep's processes has already stopped it.
                self.failures[run.path] = f"{run.path} was stopped on request."
            else:
                yield from self._attempt(run, _train(run, on_open))

    def _attempt(self, run: RunFolder, job: Job[None]) -> Job[None]:
        """Run the job. Record a user error or a lack of memory as a failure, so that the other runs go on.

        Other machine faults, and code that is not trusted, stop the sweep.
        """
        with closing(job):
            try:
                for event in job:
                    if isinstance(event, DataNotes):
                        keep_notes(run.path.parent, event.notes)
                    yield event
            except RunBusyError:
                return  # another process was quicker
            except UntrustedCodeError:
                raise  # The code of a model to fine-tune is not known, or checked, until the run is opened.
            except Exception as error:
                if is_out_of_memory(error):
                    self.out_of_memory.append(run.path)
                    self.failures[run.path] = str(explain(error))
                else:
                    self.failures[run.path] = explain_or_raise(error)

    def _is_waiting(self, run: RunFolder) -> bool:
        return run.path not in self.failures and run.status().status not in ("finished", "diverged")


def _train(run: RunFolder, on_open: Callable[[Runtime], None]) -> Job[None]:
    with closing((yield from open_session(run))) as session:
        on_open(session.task.runtime)
        if session.status.status != "diverged":  # It may have diverged in another process meanwhile.
            yield from session.train()


def keep_notes(sweep_dir: Path, notes: Iterable[str]) -> None:
    known = kept_notes(sweep_dir)
    if lines := "".join(json.dumps(note) + "\n" for note in notes if note not in known):
        append(sweep_dir / FILE_NAME, lines.encode())


def kept_notes(sweep_dir: Path) -> tuple[str, ...]:
    notes = []
    with suppress(FileNotFoundError):
        for line in (sweep_dir / FILE_NAME).read_bytes().splitlines():
            with suppress(ValueError):  # A killed process may have left half a line.
                notes.append(str(json.loads(line)))
    return tuple(notes)


def main() -> None:
    keep_freed_memory()
    runs = [RunFolder(Path(path)) for path in json.loads(sys.stdin.readline())]
    pipe, stop = _take_input(), threading.Event()
    has_unsaved_steps = False

    def watch_input() -> None:
        os.read(pipe, 1)  # This returns when the sweep closes the pipe, which tells this worker to stop.
        stop.set()
        if not has_unsaved_steps:
            os._exit(0)  # There is nothing to save, so do not wait for torch or the data to load.

    threading.Thread(target=watch_input, daemon=True).start()

    with closing(RunQueue(runs).train_free_runs()) as job:
        for event in job:
            if isinstance(event, Unsaved):
                has_unsaved_steps = event.has_steps
            if stop.is_set():
                break
    os._exit(0)  # tearing torch down takes a while, and the sweep is waiting


def _take_input() -> int:
    """Move the pipe off standard input, where a library that is imported later could block on it."""
    pipe = os.dup(sys.stdin.fileno())
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    return pipe


if __name__ == "__main__":
    main()
