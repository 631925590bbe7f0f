"""A job is a generator that yields events and returns a result. Its caller may cancel it at any yield."""

import time
from collections.abc import Generator
from contextlib import closing
from typing import TypeVar

from engine.events import Event, Working

Result = TypeVar("Result")
Job = Generator[Event, None, Result]
# A job can only stop at a yield, and importing torch or reading a large file yields nothing for seconds.
# So a job that has nothing to save is abandoned this long after a request to stop.
GRACE_SECONDS = 0.5


def within(seconds: float, job: Job[Result], shown: Working | None = None) -> Job[Result | None]:
    """Run a job, but give up and return None after `seconds`. `shown` replaces each event that it yields."""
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
    """Run a job, and yield its result, if any, as a last event."""
    if (result := (yield from job)) is not None:
        yield result


def finish(job: Job[Result]) -> Result:
    """Run a job to its end, ignoring its events, and return its result."""
    try:
        while True:
            next(job)
    except StopIteration as end:
        result: Result = end.value
        return result
