"""What the engine does beside training: which jobs are under way, and the latest word from each."""

import time
from collections.abc import Callable
from typing import TypeVar

from engine import commands, events
from engine.commands import Command
from engine.events import Event

Report = TypeVar("Report", bound=Event)
COMMAND_FOR: dict[type[Event], type[Command]] = {
    events.Samples: commands.Generate,
    events.Explained: commands.Explain,
    events.Inside: commands.Inspect,
    events.TaskResults: commands.Results,
    events.Predicted: commands.Predict,
    events.NearestWords: commands.Neighbours,
    events.Scored: commands.ScoreTest,
    events.LrCurve: commands.FindLr,
    events.OverfitReport: commands.Overfit,
    events.Estimate: commands.Measure,
    events.DataDescribed: commands.DescribeData,
    events.SweepReport: commands.Sweep,
}
LEAST_REST = 0.3  # seconds between repeats of a job that follows training
REST_PER_SECOND_OF_WORK = 8


class Jobs:
    def __init__(self, send: Callable[[Command], None]) -> None:
        self._send = send
        self._asked: dict[type[Command], tuple[Command, int]] = {}  # and at which step
        self._started: dict[type[Command], float] = {}  # those under way
        self._wanted: set[type[Command]] = set()  # those not cancelled
        self._rested: dict[type[Command], float] = {}
        self._reports: dict[type[Command], Event] = {}
        self._failures: dict[type[Command], str] = {}

    def start(self, command: Command, step: int = 0) -> None:
        kind = type(command)
        self._asked[kind], self._started[kind] = (command, step), time.monotonic()
        self._failures.pop(kind, None)
        self._wanted.add(kind)
        self._send(command)

    def keep_fresh(self, command: Command, step: int = 0) -> None:
        """Start it unless its answer is at hand. As steps go by it is repeated, sparingly."""
        kind = type(command)
        asked, asked_at = self._asked.get(kind, (None, 0))
        due = asked_at != step and time.monotonic() >= self._rested.get(kind, 0)
        if not self.running(kind) and (asked != command or due):
            self.start(command, step)

    def cancel(self, kind: type[Command]) -> None:
        self._started.pop(kind, None)
        if kind in self._wanted:
            self._wanted.remove(kind)
            self._send(commands.Cancel(kind))

    def forget(self, *kinds: type[Command]) -> None:
        for kind in kinds:
            self.cancel(kind)
            self._asked.pop(kind, None)
            self._reports.pop(kind, None)
            self._failures.pop(kind, None)

    @property
    def busy(self) -> bool:
        return bool(self._started)

    def running(self, kind: type[Command]) -> bool:
        return kind in self._started

    def asked(self, command: Command) -> bool:
        """Whether the latest job of its kind was this very one."""
        return type(command) in self._asked and self._asked[type(command)][0] == command

    def failure(self, kind: type[Command]) -> str | None:
        return self._failures.get(kind)

    def latest(self, report: type[Report]) -> Report | None:
        event = self._reports.get(COMMAND_FOR[report])
        return event if isinstance(event, report) else None

    def receive(self, event: Event) -> bool:
        """Whether the event was a job's. One from a job that has been cancelled is dropped."""
        if isinstance(event, events.Failed):
            kind = next((kind for kind in COMMAND_FOR.values() if kind.__name__ == event.command), None)
        else:
            kind = COMMAND_FOR.get(type(event))
        if kind is None or kind not in self._wanted:
            return kind is not None
        # The last word of a job that was replaced may have made this one look finished.
        self._started.setdefault(kind, time.monotonic())
        if isinstance(event, events.Failed):
            self._failures[kind] = event.message
            self._reports.pop(kind, None)
        else:
            self._reports[kind] = event
        if is_final(event):
            now = time.monotonic()
            took = now - self._started.pop(kind)
            self._rested[kind] = now + max(LEAST_REST, min(10, REST_PER_SECOND_OF_WORK * took))
        return True


def is_final(event: Event) -> bool:
    return (
        event.passed is not None if isinstance(event, events.OverfitReport) else getattr(event, "done", True)
    )
