"""Closing a console window on Windows, which is that system's hang-up."""

import _thread
import ctypes
import signal
import sys
import threading
from functools import cache

CLOSED = 2  # CTRL_CLOSE_EVENT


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
