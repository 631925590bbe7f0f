"""The lock that makes one process a run's only writer, and the way to ask that process to stop."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from engine.atomic import remove_leftovers
from engine.errors import UserError
from engine.events import Working
from engine.job import Job, Result
from engine.runs.folder import RunFolder, reserve_folder

STARTING_SECONDS = 5  # How long `stop` waits for a writer that has not taken a step yet.


class RunLostError(UserError):
    """The run's folder was deleted, or moved to another disk, while it trained."""


class RunLock:
    """Holds a run's lock file open. The file's inode identifies the folder, even if the user renames it."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self._take()
        run.stop_file.unlink(missing_ok=True)  # Any request to stop was for the previous writer.

    def write(self, action: Callable[[], Result]) -> Result:
        """Run `action`, which writes to the run's folder. Retry if it fails because the folder moved."""
        while True:
            self.follow()
            try:
                return action()
            except (OSError, UserError):
                if self._is_ours(self.run.lock_file):
                    raise

    def follow(self) -> None:
        """If the folder has been moved or renamed, point `self.run` at its new path."""
        if self._is_ours(self.run.lock_file):
            return
        for file in psutil.Process().open_files():
            if self._is_ours(path := Path(file.path)):
                self.run.point_at(_relative_to_cwd(path.parent))
                remove_leftovers(self.run.path)
                return
        raise RunLostError(f"{self.run.path} was deleted, or moved to another disk.")

    def replace_lost_folder(self) -> None:
        self.release()
        self.run.point_at(reserve_folder(f"{self.run.path.name}-rescued", self.run.path.parent))
        self._take()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        self._lock.release()

    def _take(self) -> None:
        self._lock = self.run.lock()
        self._identity = self.run.lock_file.stat()
        remove_leftovers(self.run.path)

    def _is_ours(self, lock_file: Path) -> bool:
        with suppress(OSError):
            return os.path.samestat(lock_file.stat(), self._identity)
        return False


def _relative_to_cwd(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def request_stop(run: RunFolder) -> None:
    if not run.is_locked():
        raise UserError(f"No process is training {run.path}. It is {run.status().status}.")
    run.stop_file.touch()


def stop(run: RunFolder) -> Job[bool]:
    """Ask the process with the lock to stop, and wait. Return False if it is paused or still loading."""
    was_training = run.status().status == "training"
    deadline = time.monotonic() + STARTING_SECONDS
    request_stop(run)
    while run.is_locked():
        is_training = run.status().status == "training"
        if not is_training and time.monotonic() > deadline:
            return was_training
        was_training |= is_training
        yield Working("waiting for it to save")
        time.sleep(0.05)
    return True
