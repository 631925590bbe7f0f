"""A terminal driver that outlives garbage input and a vanished terminal. Textual's own dies or hangs."""

import os
import sys
from contextlib import suppress
from typing import Any, TextIO

from textual.drivers.linux_driver import LinuxDriver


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

    def resume_application_mode(self) -> None:
        """A hang-up comes with SIGCONT, on which Textual would start a second input thread."""
        if os.isatty(self.fileno):
            super().resume_application_mode()

    def run_input_thread(self) -> None:
        while not self.exit_event.is_set():
            try:
                super().run_input_thread()
            except UnicodeDecodeError:  # stray bytes, as after a tmux reattach
                continue
            except OSError:  # the app sees for itself that the terminal is gone
                return
