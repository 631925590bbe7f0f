"""Keeping pasted text apart from typed keys."""

from collections.abc import Iterator

from textual._xterm_parser import XTermParser
from textual.message import Message

# What a terminal sends around a paste.
START, END = "\x1b[200~", "\x1b[201~"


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
