"""Stopping on a signal, and saying how to come back."""

import _thread
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NoReturn

from engine.errors import is_machine_fault
from engine.text import shell_quoted

BAD_INPUT, STOPPED = 2, 128  # exit statuses; the second plus the signal
# Windows has no SIGHUP, and only Windows has SIGBREAK, for Ctrl+Break.
STOP_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
STOP_SIGNALS = [getattr(signal, name) for name in STOP_NAMES if hasattr(signal, name)]
CLOSED = 2  # CTRL_CLOSE_EVENT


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


def resume_command(run_dir: Path, assignments: Iterable[str] = ()) -> str:
    """`assignments` are the --set options that the run may not have recorded yet."""
    return f"To go on: nplm-tui resume {shell_quoted(run_dir.as_posix())}{set_options(assignments)}"


def set_options(assignments: Iterable[str]) -> str:
    return "".join(f" --set {shell_quoted(assignment)}" for assignment in assignments)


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


@cache  # which also keeps the handler alive
def stop_when_window_closes() -> object:
    """Windows ends the process as soon as its handler returns, and Python's own returns at once.

    This one passes the news on as a signal and never returns, which leaves five seconds to save in.
    Call it after `signal.signal`: the handler that was added last is asked first.
    """
    if sys.platform != "win32":
        return None

    @ctypes.WINFUNCTYPE(ctypes.c_bool, ctypes.c_ulong)
    def handler(event: int) -> bool:
        if event == CLOSED:
            _thread.interrupt_main(signal.SIGBREAK)
            threading.Event().wait()
        return False

    ctypes.windll.kernel32.SetConsoleCtrlHandler(handler, True)
    return handler
