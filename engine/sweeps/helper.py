"""A process that helps with a sweep. It reads the run folders from its input, and saves when that closes."""

import json
import os
import sys
import threading
from contextlib import closing
from pathlib import Path

from engine.memory import keep_freed_memory
from engine.runs.folder import RunFolder
from engine.runs.unsaved import RUNS_IN_MEMORY


def main() -> None:
    keep_freed_memory()
    runs = [RunFolder(Path(path)) for path in json.loads(sys.stdin.readline())]
    stop = threading.Event()

    def watch_input() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop.set()
        if not RUNS_IN_MEMORY:
            os._exit(0)  # still importing torch or reading the data

    threading.Thread(target=watch_input, daemon=True).start()
    from engine.sweeps.run import train_free_runs

    with closing(train_free_runs(runs)) as job:
        for _ in job:
            if stop.is_set():
                break
    os._exit(0)  # tearing torch down takes a while, and the sweep is waiting


if __name__ == "__main__":
    main()
