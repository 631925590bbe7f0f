"""A process that helps with a sweep. It reads the run folders from its input, and saves when that closes."""

import json
import os
import sys
import threading
from contextlib import closing
from pathlib import Path

# Before any thread reads the input. On Windows, loading NumPy waits for that read to end.
import numpy  # noqa: F401

from engine.events import Unsaved
from engine.memory import keep_freed_memory
from engine.runs.folder import RunFolder


def main() -> None:
    keep_freed_memory()
    runs = [RunFolder(Path(path)) for path in json.loads(sys.stdin.readline())]
    pipe, stop = _take_input(), threading.Event()
    has_unsaved_steps = False

    def watch_input() -> None:
        os.read(pipe, 1)
        stop.set()
        if not has_unsaved_steps:
            os._exit(0)  # still importing torch or reading the data

    threading.Thread(target=watch_input, daemon=True).start()
    from engine.sweeps.queue import RunQueue

    with closing(RunQueue(runs).train_free_runs()) as job:
        for event in job:
            if isinstance(event, Unsaved):
                has_unsaved_steps = event.has_steps
            if stop.is_set():
                break
    os._exit(0)  # tearing torch down takes a while, and the sweep is waiting


def _take_input() -> int:
    """Moves the pipe off standard input, where a library that loads later could wait for it likewise."""
    pipe = os.dup(sys.stdin.fileno())
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    return pipe


if __name__ == "__main__":
    main()
