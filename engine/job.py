"""A job is a generator that yields events and returns a result. It can be shown, or dropped at any yield."""

import time
from collections.abc import Generator
from contextlib import closing
from typing import TypeVar

from engine.events import Event, Working

Result = TypeVar("Result")
Job = Generator[Event, None, Result]
# A stop is heeded between events, but importing torch or reading a large file gives none for seconds.
# A job that has nothing to save is abandoned after this long.
GRACE_SECONDS = 0.5


def within(seconds: float, job: Job[Result], shown: Working | None = None) -> Job[Result | None]:
    """A job that is given up, with no result, after `seconds`. `shown` stands in for its events."""
    deadline = time.monotonic() + seconds
    with closing(job):
        while time.monotonic() < deadline:
            try:
                event = next(job)
            except StopIteration as end:
                result: Result = end.value
                return result
            yield shown or event
    return None


def with_result(job: Job[Event | None]) -> Job[None]:
    """Its result, if it has one, becomes its last event."""
    if (result := (yield from job)) is not None:
        yield result


def finish(job: Job[Result]) -> Result:
    """A job's result, with its events ignored."""
    try:
        while True:
            next(job)
    except StopIteration as end:
        result: Result = end.value
        return result
