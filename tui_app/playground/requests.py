"""The panes' requests to the engine, and the answers so far. Only the latest request of a type is kept."""

import time
from dataclasses import dataclass, field
from typing import TypeVar

from engine.events import Event
from engine.service.commands import Cancel, Command
from engine.service.replies import Done, Failed, Reply
from engine.service.thread import Engine

Answer = TypeVar("Answer", bound=Event)
Asked = TypeVar("Asked", bound=Command)
# While a run trains, a request is repeated only after a delay, so that training keeps most of the time.
MIN_DELAY, MAX_DELAY = 0.3, 10  # seconds
DELAY_PER_SECOND_OF_WORK = 8
BACKGROUND_FACTOR = 2  # A pane that is in view but not in focus waits this many times as long.


@dataclass
class Request:
    command: Command
    step: int  # The run was at this step when the request was made.
    id: int | None  # This is None once the request has ended or was cancelled.
    answers: dict[type[Event], Event]  # Only the latest event of each type is kept.
    started: float = field(default_factory=time.monotonic)
    ended: float = 0.0


class Requests:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.is_throttled = True  # Delays are needed only while a run trains.
        self._requests: dict[type[Command], Request] = {}

    def start(self, command: Command, step: int = 0) -> None:
        """Send the command. The previous request's answers stay on screen until new ones arrive."""
        before = self._requests.get(type(command))
        answers = dict(before.answers) if before else {}
        answers.pop(Failed, None)
        self._requests[type(command)] = Request(command, step, self._engine.send(command), answers)

    def keep_fresh(self, command: Command, step: int = 0, *, is_background: bool = False) -> None:
        """Send the command unless its answer is up to date. During training, repeat it only after a delay."""
        last = self._requests.get(type(command))
        if last and last.id:
            return
        if last and last.command == command and (self.is_throttled or last.step == step):
            delay = max(MIN_DELAY, min(MAX_DELAY, DELAY_PER_SECOND_OF_WORK * (last.ended - last.started)))
            delay *= BACKGROUND_FACTOR if is_background else 1
            if last.step == step or time.monotonic() < last.ended + delay:
                return
        self.start(command, step)

    def cancel(self, kind: type[Command]) -> None:
        if (request := self._requests.get(kind)) and request.id:
            self._engine.send(Cancel(request.id))
            request.id = None

    def forget(self, kind: type[Command]) -> None:
        """Cancel the requests of this class and its subclasses, and drop their answers."""
        for each in [each for each in self._requests if issubclass(each, kind)]:
            self.cancel(each)
            del self._requests[each]

    @property
    def busy(self) -> bool:
        return any(request.id for request in self._requests.values())

    def running(self, kind: type[Command]) -> bool:
        return kind in self._requests and self._requests[kind].id is not None

    def asked(self, command: Command) -> bool:
        """Say whether the latest request of this class was equal to this command."""
        return type(command) in self._requests and self._requests[type(command)].command == command

    def completed(self, kind: type[Asked]) -> Asked | None:
        """Return the latest command of this class, if it ended without an error."""
        request = self._requests.get(kind)
        has_ended = request and request.ended and Failed not in request.answers
        return request.command if request and has_ended and isinstance(request.command, kind) else None

    def failure(self, kind: type[Command]) -> Failed | None:
        failed = self._requests[kind].answers.get(Failed) if kind in self._requests else None
        return failed if isinstance(failed, Failed) else None

    def latest(self, kind: type[Answer]) -> Answer | None:
        answers = (request.answers.get(kind) for request in self._requests.values())
        return next((answer for answer in answers if isinstance(answer, kind)), None)

    def receive(self, reply: Reply) -> None:
        """Store a reply with its request. If the request was cancelled or replaced, the reply is dropped."""
        for request in (each for each in self._requests.values() if each.id == reply.id):
            if isinstance(reply.event, Failed):
                request.answers.clear()
            request.answers[type(reply.event)] = reply.event
            if isinstance(reply.event, Done):
                request.id, request.ended = None, time.monotonic()
