"""Stopping on a signal, and saying how to come back."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from engine.text import shell_quoted

BAD_INPUT, STOPPED = 2, 128  # exit statuses; the second plus the signal
# Windows has no SIGHUP, and only Windows has SIGBREAK, for Ctrl+Break.
STOP_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
STOP_SIGNALS = [getattr(signal, name) for name in STOP_NAMES if hasattr(signal, name)]


@contextmanager
def on_stop_signals(callback: Callable[[int], None]) -> Iterator[None]:
    """A hang-up that is ignored, as under nohup, stays ignored."""
    previous = {
        number: signal.signal(number, lambda number, _: callback(number))
        for number in STOP_SIGNALS
        if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def dying_on_signals() -> Iterator[None]:
    """For a wait inside a library, during which no Python handler would get to run."""
    with on_stop_signals(lambda _: None):
        for number in STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, signal.SIG_DFL)
        yield


def exit_at_once(signal_number: int) -> NoReturn:
    """An exception raised into the middle of torch's import can abort the process instead."""
    os._exit(STOPPED + signal_number)


def resume_hint(run_dir: Path) -> str:
    return f"Saved. {resume_command(run_dir)}"


def resume_command(run_dir: Path) -> str:
    return f"To go on: nplm-tui resume {shell_quoted(run_dir.as_posix())}"
