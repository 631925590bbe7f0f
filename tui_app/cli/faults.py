"""What a command says when a fault of the machine, such as a full disk, has stopped it."""

from collections.abc import Iterator
from contextlib import contextmanager

from engine.errors import is_machine_fault


@contextmanager
def advising_after_fault(advice: str) -> Iterator[None]:
    """Adds how to go on to the fault's message.

    It replaces the advice of any part of the work: a queue must be resumed whole, not only its current run.
    """
    try:
        yield
    except Exception as error:
        if is_machine_fault(error):
            error.__notes__ = [advice]
        raise
