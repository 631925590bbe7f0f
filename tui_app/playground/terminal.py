"""The terminal, which may go away at any moment."""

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

# What a terminal sends around a paste.
START, END = "\x1b[200~", "\x1b[201~"
POLL_SECONDS = 0.1
READ_BYTES = 1 << 16


class PasteParser(XTermParser):
    """Textual's parser reads an escape sequence inside a paste as keys, so it is given none."""

    def __init__(self, debug: bool = False) -> None:
        super().__init__(debug)
        self._latest = ""  # the last few characters: a marker may be split between two reads
        self._pasted: list[str] | None = None  # None outside a paste

    def feed(self, data: str) -> Iterator[Message]:
        for position, character in enumerate(data):
            self._latest = (self._latest + character)[-len(START) :]
            if self._pasted is None:
                self._pasted = [] if self._latest == START else None
                yield from super().feed(character)
                continue
            self._pasted.append(character)
            if self._latest == END and not _goes_on(data[position + 1 :]):
                text, self._pasted = "".join(self._pasted).removesuffix(END), None
                yield from super().feed(text.replace("\x1b", "\\x1b") + END)


def _goes_on(rest: str) -> bool:
    """A second end with no start before it shows that the first was part of the pasted text."""
    return END in rest.partition(START)[0]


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


def sturdy_driver() -> type[Driver] | None:
    """None leaves the choice to Textual."""
    if sys.platform == "win32":
        from textual.drivers import win32

        win32.XTermParser = PasteParser  # its input thread offers no other way to choose one
        return None

    return SturdyDriver
