"""A terminal driver that survives a hang-up, stray bytes, and escape sequences inside a paste."""

import codecs
import os
import select
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TextIO

from textual._xterm_parser import XTermParser
from textual.driver import Driver
from textual.drivers.linux_driver import LinuxDriver
from textual.message import Message

# A terminal sends these markers before and after a paste.
START, END = "\x1b[200~", "\x1b[201~"
POLL_SECONDS = 0.1
READ_BYTES = 1 << 16


class PasteParser(XTermParser):
    """A parser that turns the escape bytes in a paste into text. Textual's parser would read them as keys."""

    def __init__(self, debug: bool = False) -> None:
        super().__init__(debug)
        self._latest = ""  # The last few characters are kept, since a marker may span two reads.
        self._pasted: list[str] | None = None  # the characters pasted so far, or None outside a paste

    def feed(self, data: str) -> Iterator[Message]:
        for position, character in enumerate(data):
            self._latest = (self._latest + character)[-len(START) :]
            if self._pasted is None:
                self._pasted = [] if self._latest == START else None
                yield from super().feed(character)
                continue
            self._pasted.append(character)
            if self._latest == END and not _paste_continues(data[position + 1 :]):
                text, self._pasted = "".join(self._pasted).removesuffix(END), None
                yield from super().feed(text.replace("\x1b", "\\x1b") + END)


def _paste_continues(rest: str) -> bool:
    """Say whether an end marker precedes any start marker in `rest`. If so, the paste has not yet ended."""
    return END in rest.partition(START)[0]


class ForgivingOutput:
    """Output that ignores errors. An error would end Textual's writer thread, and the app would hang."""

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
        """Do nothing after a hang-up, whose SIGCONT would make Textual start a second input thread."""
        if os.isatty(self.fileno):
            super().resume_application_mode()

    def run_input_thread(self) -> None:
        parser = PasteParser()
        decoder = codecs.getincrementaldecoder("utf-8")("ignore")  # A tmux reattach can send stray bytes.
        with suppress(OSError):  # The app notices by itself that the terminal is gone.
            while not self.exit_event.is_set():
                if select.select([self.fileno], [], [], POLL_SECONDS)[0]:
                    if not (data := os.read(self.fileno, READ_BYTES)):
                        return
                    for message in parser.feed(decoder.decode(data)):
                        self.process_message(message)
                for message in parser.tick():  # An escape byte with nothing after it is the Esc key.
                    self.process_message(message)


def terminal_is_gone() -> bool:
    return not os.isatty(0)


def discard_dead_output() -> None:
    """Send a dead terminal's output to the null device, so that Python's final flush cannot fail."""
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def sturdy_driver() -> type[Driver] | None:
    """Return the driver for this platform, or None to let Textual choose one."""
    if sys.platform == "win32":
        from textual.drivers import win32

        win32.XTermParser = PasteParser  # Its input thread offers no other way to choose a parser.
        return None

    return SturdyDriver
