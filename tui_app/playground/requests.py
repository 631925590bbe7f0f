"""What the panes have asked of the engine, and the answers so far. There is one request of each kind."""

import time
from dataclasses import dataclass, field
from typing import TypeVar

from engine.events import Event
from engine.service.commands import Cancel, Command
from engine.service.replies import Done, Failed, Reply
from engine.service.thread import Engine

Answer = TypeVar("Answer", bound=Event)
Asked = TypeVar("Asked", bound=Command)
LEAST_REST, LONGEST_REST = 0.3, 10  # seconds between repeats of a request that follows training
REST_PER_SECOND_OF_WORK = 8
BACKGROUND_RESTS = 2  # for a pane that is in view, but not in focus


@dataclass
class Request:
    command: Command
    step: int  # the run's, when it was asked
    id: int | None  # while it is under way
    answers: dict[type[Event], Event]  # the latest of each type
    started: float = field(default_factory=time.monotonic)
    ended: float = 0.0


class Requests:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.must_rest = True  # only a run that is moving has to be spared
        self._requests: dict[type[Command], Request] = {}

    def start(self, command: Command, step: int = 0) -> None:
        """The answers to the one before it stay until there are new ones."""
        before = self._requests.get(type(command))
        answers = (
            {kind: event for kind, event in before.answers.items() if kind is not Failed} if before else {}
        )
        self._requests[type(command)] = Request(command, step, self._engine.send(command), answers)

    def keep_fresh(self, command: Command, step: int = 0, *, is_background: bool = False) -> None:
        """Start it unless its answer is at hand. As steps go by it is repeated, sparingly."""
        last = self._requests.get(type(command))
        if last and last.id:
            return
        if last and last.command == command and (self.must_rest or last.step == step):
            rest = max(LEAST_REST, min(LONGEST_REST, REST_PER_SECOND_OF_WORK * (last.ended - last.started)))
            rest *= BACKGROUND_RESTS if is_background else 1
            if last.step == step or time.monotonic() < last.ended + rest:
                return
        self.start(command, step)

    def cancel(self, kind: type[Command]) -> None:
        if (request := self._requests.get(kind)) and request.id:
            self._engine.send(Cancel(request.id))
            request.id = None

    def forget(self, kind: type[Command]) -> None:
        """With all its subclasses."""
        for each in [each for each in self._requests if issubclass(each, kind)]:
            self.cancel(each)
            del self._requests[each]

    @property
    def busy(self) -> bool:
        return any(request.id for request in self._requests.values())

    def running(self, kind: type[Command]) -> bool:
        return kind in self._requests and self._requests[kind].id is not None

    def asked(self, command: Command) -> bool:
        """Whether the latest request of its kind was this very one."""
        return type(command) in self._requests and self._requests[type(command)].command == command

    def completed(self, kind: type[Asked]) -> Asked | None:
        """The latest request of this kind, if it ran to its end."""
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
        """A reply to a request that was cancelled or replaced is dropped."""
        for request in (each for each in self._requests.values() if each.id == reply.id):
            if isinstance(reply.event, Failed):
                request.answers.clear()
            request.answers[type(reply.event)] = reply.event
            if isinstance(reply.event, Done):
                request.id, request.ended = None, time.monotonic()
