"""Keeping child processes from running code that happens to lie in the working folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def safe_child_imports() -> Iterator[None]:
    """No Python process that the block starts, directly or not, imports from the working folder.

    multiprocessing and torch.compile start theirs with `python -c`, which looks in that folder first.
    A signal.py among someone else's lessons would then run in place of the standard library's.
    """
    is_ours = not os.environ.get("PYTHONSAFEPATH")
    if is_ours:
        os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        if is_ours:
            os.environ.pop("PYTHONSAFEPATH", None)
