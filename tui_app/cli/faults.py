"""What a command says when a fault of the machine, such as a full disk, has stopped it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from engine.errors import is_machine_fault


@contextmanager
def advising_after_fault(advice: Callable[[], str]) -> Iterator[None]:
    """Adds how to go on to the fault's message, unless it says so already.

    `advice` is called only then, because a run's folder may have been moved meanwhile.
    """
    try:
        yield
    except Exception as error:
        if is_machine_fault(error) and not hasattr(error, "__notes__"):
            error.add_note(advice())
        raise
