"""A terminal driver that outlives garbage input and a vanished terminal. Textual's own dies or hangs."""

import codecs
import os
import select
import sys
from contextlib import suppress
from typing import Any, TextIO

from textual.drivers.linux_driver import LinuxDriver

from tui_app.playground.paste import PasteParser

POLL_SECONDS = 0.1
READ_BYTES = 1 << 16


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
        parser = PasteParser()
        decoder = codecs.getincrementaldecoder("utf-8")("ignore")  # stray bytes, as after a tmux reattach
        with suppress(OSError):  # the app sees for itself that the terminal is gone
            while not self.exit_event.is_set():
                if select.select([self.fileno], [], [], POLL_SECONDS)[0]:
                    if not (data := os.read(self.fileno, READ_BYTES)):
                        return
                    for message in parser.feed(decoder.decode(data)):
                        self.process_message(message)
                for message in parser.tick():  # an escape that nothing followed is the key of that name
                    self.process_message(message)
