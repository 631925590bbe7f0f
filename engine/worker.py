"""The engine thread. It owns every tensor; the playground sends it commands and drains its events."""

import queue
import threading
import time
import traceback
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from engine import commands
from engine.commands import Command
from engine.errors import explain
from engine.events import Event, Failed
from engine.runs import unsaved
from engine.runs.folder import RUNS

if TYPE_CHECKING:
    from engine.jobs import Jobs

# These change which run is open or how it trains, so each runs to its end before the next command starts.
STEERING = (commands.Start, commands.Open, commands.Fork, commands.Train, commands.Pause, commands.Adjust)
TURN_SECONDS = 0.03


@dataclass(frozen=True)
class _WarmUp(Command):
    pass


class Engine:
    """A context manager: leaving it, for whatever reason, saves the open run and joins the thread.

    A thread that is stuck in an import or a large file, with nothing to save, is left to end by itself.
    """

    def __init__(self, runs_root: Path = RUNS) -> None:
        self._runs_root = runs_root
        self._commands: queue.SimpleQueue[Command | None] = queue.SimpleQueue()
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._work, name="engine", daemon=True)
        self._active: dict[type[Command], Generator[Event, None, Any]] = {}
        self._steering: list[tuple[Command, Generator[Event, None, Any]]] = []

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        self._commands.put(None)
        self._thread.join(unsaved.GRACE_SECONDS)
        while self._thread.is_alive() and unsaved.RUNS_IN_MEMORY:
            self._thread.join(unsaved.GRACE_SECONDS)

    def send(self, command: Command) -> None:
        self._commands.put(command)

    def warm_up(self) -> None:
        """Import torch now, so that the first real command does not wait for it."""
        self.send(_WarmUp())

    def drain(self) -> list[Event]:
        return [self._events.get() for _ in range(self._events.qsize())]

    @cached_property
    def _jobs(self) -> "Jobs":
        from engine.jobs import Jobs

        return Jobs(self._runs_root)

    def _work(self) -> None:
        try:
            self._accept(self._commands.get())
            while not self._stopping.is_set():
                self._take_turns()
                self._accept_waiting()
        finally:
            if "_jobs" in vars(self):
                self._finish(commands.Pause, self._jobs.bench.close())
            for job in [*self._active.values(), *(job for _, job in self._steering)]:
                self._guarded(commands.Cancel, job.close)

    def _accept_waiting(self) -> None:
        wait = 0 if self._active or self._steering else self._jobs.bench.idle_seconds()
        try:
            self._accept(self._commands.get(timeout=wait))
            while True:
                self._accept(self._commands.get_nowait())
        except queue.Empty:
            pass

    def _accept(self, command: Command | None) -> None:
        if command is None or isinstance(command, _WarmUp) or self._stopping.is_set():
            return
        if isinstance(command, STEERING):
            if isinstance(command, commands.Start | commands.Open | commands.Fork):
                self._cancel(*commands.ABOUT_THE_OPEN_RUN)
                self._drop_steering()
            self._steering.append((command, self._jobs.start(command)))
        elif isinstance(command, commands.Cancel):
            self._cancel(command.command)
        elif isinstance(command, commands.UseCheckpoint):  # before any question that follows it
            self._finish(commands.UseCheckpoint, self._jobs.start(command))
        else:
            self._cancel(type(command))
            self._active[type(command)] = self._jobs.start(command)

    def _cancel(self, *kinds: type[Command]) -> None:
        for kind in kinds:
            if job := self._active.pop(kind, None):
                self._guarded(kind, job.close)

    def _drop_steering(self) -> None:
        """Opening a run can take minutes, as when its base trains first. Moving on abandons that."""
        if self._steering and self._jobs.bench.opening:
            for command, job in self._steering:
                self._guarded(type(command), job.close)
            self._steering.clear()

    def _take_turns(self) -> None:
        if self._steering:
            command, job = self._steering[0]
            if not self._turn(type(command), job):
                self._steering.pop(0)
        else:
            self._finish(commands.Train, self._jobs.bench.train_a_little())
        for kind, job in list(self._active.items()):
            waits = self._steering and kind in commands.ABOUT_THE_OPEN_RUN
            if not waits and not self._stopping.is_set() and not self._turn(kind, job):
                del self._active[kind]

    def _turn(self, kind: type[Command], job: Generator[Event, None, Any]) -> bool:
        """Runs a job for a moment, and says whether it has more to do."""
        deadline = time.monotonic() + TURN_SECONDS
        previous: Event | None = None
        while event := self._guarded(kind, lambda: next(job, None)):
            if event != previous:
                self._events.put(event)
            previous = event
            if time.monotonic() > deadline:
                return True
        return False

    def _finish(self, kind: type[Command], job: Generator[Event, None, Any]) -> None:
        while self._turn(kind, job):
            pass

    def _guarded(self, kind: type[Command], action: Callable[[], Any]) -> Any:
        """Whatever goes wrong in a job, the thread and the playground stay up."""
        try:
            return action()
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            bug = f"A bug in nplm-tui: {error!r} at {Path(place.filename).name}:{place.lineno}."
            self._events.put(Failed(kind.__name__, explain(error) or bug))
            return None
