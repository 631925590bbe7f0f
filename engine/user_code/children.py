"""Keeping child processes from running code that happens to lie in the working folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def safe_child_imports() -> Iterator[None]:
    """Python processes that start inside this `with` block will not import modules in the working folder.

    multiprocessing and torch.compile start processes with `python -c`, which looks in that folder first. A
    signal.py in a folder that came from someone else would then run instead of the standard library's module.
    """
    was_unset = not os.environ.get("PYTHONSAFEPATH")
    if was_unset:
        os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        if was_unset:
            os.environ.pop("PYTHONSAFEPATH", None)
