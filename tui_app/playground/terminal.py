"""Outliving a terminal that sends garbage or goes away. Textual's own driver hangs or spins."""

import os
import sys
from contextlib import suppress
from typing import Any, TextIO

from textual.drivers.linux_driver import LinuxDriver


def terminal_is_gone() -> bool:
    """A terminal that has hung up no longer answers as one."""
    return not os.isatty(0)


def discard_dead_output() -> None:
    """So that neither a last message nor Python's final flush fails on a dead terminal."""
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


class ForgivingOutput:
    """An error would end Textual's writer thread, and the app would then block on that thread's queue."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._file.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._file.flush()

    def fileno(self) -> int:
        return self._file.fileno()


class SturdyDriver(LinuxDriver):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._file = ForgivingOutput(sys.__stderr__)  # type: ignore[arg-type, assignment]

    def run_input_thread(self) -> None:
        while not self.exit_event.is_set():
            try:
                super().run_input_thread()
            except UnicodeDecodeError:  # stray bytes, as after a tmux reattach
                continue
            except OSError:  # the app sees for itself that the terminal is gone
                return
