"""Handle the signals that stop a command, and tell the user how to resume."""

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

BAD_INPUT = 2  # an exit status
STOPPED = 128  # A stopped command exits with this plus the signal's number.
# Windows has no SIGHUP, and only Windows has SIGBREAK, for Ctrl+Break.
STOP_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
STOP_SIGNALS = [getattr(signal, name) for name in STOP_NAMES if hasattr(signal, name)]
CTRL_CLOSE_EVENT = 2  # Windows sends this when the console window is closed.


@contextmanager
def on_stop_signals(callback: Callable[[int], None]) -> Iterator[None]:
    """Call `callback` on each stop signal. If SIGHUP is being ignored, as under nohup, it stays ignored."""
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
    """Let stop signals kill the process. Python handlers cannot run while a library call blocks."""
    with on_stop_signals(lambda _: None):
        for number in STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, signal.SIG_DFL)
        yield


def exit_at_once(signal_number: int) -> NoReturn:
    """Exit without raising an exception, which could abort the process in the middle of importing torch."""
    os._exit(STOPPED + signal_number)


def resume_hint(run_dir: Path) -> str:
    return f"Saved. {resume_command(run_dir)}"


def resume_command(run_dir: Path, assignments: Iterable[str] = ()) -> str:
    """Say how to resume a run, repeating the --set options, which the run may not have recorded yet."""
    return f"To go on: nplm-tui resume {shell_quoted(run_dir.as_posix())}{set_options(assignments)}"


def set_options(assignments: Iterable[str]) -> str:
    return "".join(f" --set {shell_quoted(assignment)}" for assignment in assignments)


@contextmanager
def advising_after_fault(advice: str) -> Iterator[None]:
    """If the machine fails, as when the disk is full, add this advice to the error's message.

    It replaces any advice from inside the block. For example, a queue must be resumed as a whole.
    """
    try:
        yield
    except Exception as error:
        if is_machine_fault(error):
            error.__notes__ = [advice]
        raise


@cache  # The cache also keeps the handler from being garbage-collected.
def stop_when_window_closes() -> object:
    """On Windows, treat the closing of the console window as a stop signal.

    Windows ends the process as soon as a handler returns. This handler never returns, which leaves five
    seconds to save. Call this after `signal.signal`, because Windows calls the newest handler first.
    """
    if sys.platform != "win32":
        return None

    @ctypes.WINFUNCTYPE(ctypes.c_bool, ctypes.c_ulong)
    def handler(event: int) -> bool:
        if event == CTRL_CLOSE_EVENT:
            _thread.interrupt_main(signal.SIGBREAK)
            threading.Event().wait()
        return False

    ctypes.windll.kernel32.SetConsoleCtrlHandler(handler, True)
    return handler
