"""The engine thread. It owns every tensor; the playground sends it commands and drains its replies."""

import itertools
import queue
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from engine.config.root import mentioned_settings
from engine.errors import explain
from engine.events import Event, Unsaved
from engine.job import GRACE_SECONDS, Job, with_result
from engine.memory import with_large_stack_frame
from engine.runs.folder import RUNS
from engine.service.commands import Cancel, Command, Prefer, Question, Steering, Switching
from engine.service.replies import Done, Failed, Reply, RunState
from engine.user_code.consent import UntrustedCodeError

if TYPE_CHECKING:
    from engine.service.open_run import OpenRun

SECONDS_PER_CALL = 0.03  # Jobs are generators that take turns on the thread. A turn lasts about this long.


@dataclass
class _RunningJob:
    id: int
    command: Command | None  # None for training itself
    job: Job[Any]
    has_unsaved_steps: bool = False


class Engine:
    """Runs commands on a thread of its own. Leaving its `with` block saves the open run and joins the thread.

    If the thread is stuck in an import or a large file, and has nothing to save, it is left to end by itself.
    """

    def __init__(self, runs_root: Path = RUNS) -> None:
        self._runs_root = runs_root
        self._ids = itertools.count(1)
        self._commands: queue.SimpleQueue[tuple[int, Command] | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[Reply] = queue.SimpleQueue()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._work, name="engine", daemon=True)
        self._jobs: list[_RunningJob] = []
        self._run: OpenRun | None = None  # It is made on the thread, since it imports torch.
        self._state = Reply(0, RunState())  # the last RunState that was sent

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        self._commands.put(None)
        self._thread.join(GRACE_SECONDS)
        while self.is_running and self._has_unsaved_steps():
            self._thread.join(GRACE_SECONDS)

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def send(self, command: Command) -> int:
        """Queue a command, and return the id that its replies will have."""
        self._commands.put((number := next(self._ids), command))
        return number

    def warm_up(self) -> None:
        """Import torch now, so that the first real command does not wait for it."""
        self._commands.put(None)

    def drain(self) -> list[Reply]:
        return [self._replies.get() for _ in range(self._replies.qsize())]

    def _has_unsaved_steps(self) -> bool:
        is_writer = self._run is not None and self._run.state.is_writer
        return is_writer or any(entry.has_unsaved_steps for entry in list(self._jobs))

    @with_large_stack_frame
    def _work(self) -> None:
        first = self._commands.get()
        if self._stopping.is_set():
            return
        from engine.service.open_run import OpenRun

        self._run = run = OpenRun(self._runs_root)
        try:
            self._accept(run, first)
            while not self._stopping.is_set():
                self._take_turns(run)
                self._accept_waiting(run)
        finally:
            self._report_state(run, max([self._state.id, *(entry.id for entry in self._of_kind(Steering))]))
            with self._reporting_failure(self._state.id):
                run.close()
            self._drop(self._jobs)

    def _accept_waiting(self, run: "OpenRun") -> None:
        try:
            self._accept(run, self._commands.get(timeout=0 if self._jobs else run.idle_seconds()))
            while True:
                self._accept(run, self._commands.get_nowait())
        except queue.Empty:
            pass

    def _accept(self, run: "OpenRun", message: tuple[int, Command] | None) -> None:
        if message is None or self._stopping.is_set():
            return
        number, command = message
        if isinstance(command, Prefer):
            return run.prefer(command.steps_per_second, command.checkpoint)
        if isinstance(command, Cancel):
            return self._drop([entry for entry in self._jobs if entry.id == command.id])
        if isinstance(command, Switching):  # It opens another run, so Questions about this model are dropped.
            self._drop(self._of_kind(Question))
            if run.is_opening:  # Opening can take minutes, if a model must be pretrained first.
                self._drop(self._of_kind(Steering))
        elif not isinstance(command, Steering):
            self._drop(self._of_kind(type(command)))
        self._jobs.append(_RunningJob(number, command, _lazy_job(command, run)))

    def _of_kind(self, kind: type[Command]) -> list[_RunningJob]:
        return [entry for entry in self._jobs if isinstance(entry.command, kind)]

    def _drop(self, entries: list[_RunningJob]) -> None:
        for entry in list(entries):
            with self._reporting_failure(entry.id):
                entry.job.close()
            self._jobs.remove(entry)

    def _take_turns(self, run: "OpenRun") -> None:
        if steering := self._of_kind(Steering):  # These commands change how the run trains, and go in order.
            if not self._advance(steering[0]):
                self._report_state(run, steering[0].id)
                self._finish(steering[0])
        else:
            training = _RunningJob(self._state.id, None, run.train_a_little())
            while self._advance(training):
                pass
        for entry in list(self._jobs):
            waits = isinstance(entry.command, Steering | Question) and self._of_kind(Steering)
            if not waits and not self._stopping.is_set() and not self._advance(entry):
                self._finish(entry)
        if not self._of_kind(Steering):
            self._report_state(run, self._state.id)

    def _advance(self, entry: _RunningJob) -> bool:
        """Run a job for a moment, and return whether it has more to do."""
        deadline = time.monotonic() + SECONDS_PER_CALL
        previous: Event | None = None
        with self._reporting_failure(entry.id):
            for event in entry.job:
                if isinstance(event, Unsaved):
                    entry.has_unsaved_steps = event.has_steps
                elif event != previous:
                    self._replies.put(Reply(entry.id, event))
                previous = event
                if time.monotonic() > deadline:
                    return True
        return False

    def _finish(self, entry: _RunningJob) -> None:
        self._jobs.remove(entry)
        self._replies.put(Reply(entry.id, Done()))

    def _report_state(self, run: "OpenRun", number: int) -> None:
        if (state := Reply(number, run.state)) != self._state:
            self._state = state
            self._replies.put(state)

    @contextmanager
    def _reporting_failure(self, number: int) -> Iterator[None]:
        """Send any error as a Failed reply, so that the thread and the playground keep running."""
        try:
            yield
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            bug = f"A bug in nplm-tui: {error!r} at {Path(place.filename).name}:{place.lineno}."
            message = explain(error) or bug
            untrusted = error.model if isinstance(error, UntrustedCodeError) else None
            if untrusted:
                message = f"{untrusted.title} is code that you have not agreed to run."
            self._replies.put(Reply(number, Failed(message, mentioned_settings(message), untrusted)))


def _lazy_job(command: Command, run: "OpenRun") -> Job[Any]:
    """Create the job lazily, so that an error in creating it is reported like any other of its errors."""
    yield from with_result(command.job(run))
