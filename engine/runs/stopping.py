"""Asking another process to save and stop. A file does it, so any machine that sees the folder can."""

import time

from engine.errors import UserError
from engine.events import Working
from engine.job import Job
from engine.runs.folder import RunFolder

STARTING_SECONDS = 5  # to wait for a writer that has not taken a step yet


def request_stop(run: RunFolder) -> None:
    if not run.is_locked():
        raise UserError(f"No process is training {run.path}. It is {run.status().status}.")
    run.stop_file.touch()


def stop(run: RunFolder) -> Job[bool]:
    """Waits until it is saved. False if it is paused or still loading: the request then stands."""
    was_training, deadline = run.status().status == "training", time.monotonic() + STARTING_SECONDS
    request_stop(run)
    while run.is_locked():
        is_training = run.status().status == "training"
        if not is_training and time.monotonic() > deadline:
            return was_training
        was_training |= is_training
        yield Working("waiting for it to save")
        time.sleep(0.05)
    return True
