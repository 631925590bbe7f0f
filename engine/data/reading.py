"""From a file or a folder to clean text: one kind of line end, composed accents, no byte-order marks."""

import codecs
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import webencodings

from engine.errors import UserError, near_miss

# A list or a table costs more memory per byte than running text, since each item is an object.
MAX_BYTES = {"text": 4 * 10**9, "lines": 10**9, "labelled": 10**9}
PIECE = 1 << 16
LINE_END = re.compile(r"\r\n?|\n")


class NotTextError(UserError):
    """A picture, an archive or the like. In a folder it is skipped."""


@dataclass(frozen=True)
class Document:
    """A file's text, in pieces of whole lines: one emoji makes a string take four bytes a character."""

    path: Path
    pieces: list[str]

    def lines(self) -> Iterator[str]:
        for piece in self.pieces:
            yield from piece.removesuffix("\n").split("\n")


def read_documents(path: Path, encoding: str, kind: str, notes: list[str]) -> Iterator[Document]:
    """The file, or every text file below the folder in the order of their names."""
    files = _files(path)
    size = sum(file.stat().st_size for file in files)
    if size > MAX_BYTES[kind]:
        raise UserError(
            f"{path} holds {size / 1e9:.2f} GB, and the limit is {MAX_BYTES[kind] / 1e9:g} GB "
            f'for data.kind = "{kind}". Use a part of it.'
        )
    skipped = []
    for file in files:
        try:
            yield Document(file, [clean(piece) for piece in _pieces(_decode(file, encoding))])
        except NotTextError:
            if file == path:
                raise
            skipped.append(file.name)
    if len(skipped) == len(files):
        raise UserError(f"The folder {path} holds no text files.")
    if skipped:
        notes.append(f"Skipped {counted(len(skipped), 'file')} without text, such as {skipped[0]}.")


def clean(text: str) -> str:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Files joined with cat have byte-order marks in the middle.
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))


def plain_spaces(text: str) -> str:
    """Items pasted from the web have no-break spaces, which look like any other."""
    return text.replace("\xa0", " ").replace("\u202f", " ")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if path.is_dir():
        visible = (file for file in path.rglob("*") if not _hidden(file.relative_to(path)))
        return sorted((file for file in visible if file.is_file()), key=lambda file: file.parts)
    if path.exists():
        raise UserError(f"{path} is a pipe or a device. Save it as a file, so that a run can read it again.")
    neighbours = [file.name for file in path.parent.glob("*")]
    raise UserError(f"{path} does not exist.{near_miss(path.name, neighbours)}")


def _hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)


def _decode(path: Path, encoding: str) -> str:
    try:
        data = path.read_bytes()
        text: str = webencodings.decode(data, _codec(encoding), "strict")[0]
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        if error.encoding[:6] != "utf-16" and (b"\0" in data or data.startswith(b"%PDF")):
            raise NotTextError(f"{path} is not a text file. Unpack it, or save it as text or CSV.") from None
        line = _line_after(error.object[: error.start].decode(error.encoding, "replace"))
        raise UserError(
            f"{path}, line {line:,}: the byte 0x{error.object[error.start]:02X} is not {encoding} text. "
            'Set data.encoding to the one the file was saved in, such as "latin-1" (Western European), '
            '"gbk" (Chinese) or "shift_jis" (Japanese).'
        ) from None
    if (at := text.find("\0")) >= 0:
        raise NotTextError(
            f"{path} is not a text file: line {_line_after(text[:at]):,} has a NUL byte. "
            'If it is UTF-16 without a byte-order mark, set data.encoding = "utf-16le".'
        )
    return text


def _line_after(text: str) -> int:
    return 1 + text.count("\n") + text.count("\r") - text.count("\r\n")


def _codec(label: str) -> object:
    """Web labels come first, as they read "latin1" the way Windows writes it. Python knows more spellings."""
    if known := webencodings.lookup(label):
        return known
    try:
        "a".encode(label)  # refuses codecs such as base64, which are not for text
    except (LookupError, ValueError):
        hint = near_miss(label, webencodings.LABELS)
        raise UserError(f"data.encoding = {label!r} is not a known encoding.{hint}") from None
    codec = codecs.lookup(label)
    return webencodings.lookup(codec.name) or webencodings.Encoding(codec.name, codec)


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        line_end = LINE_END.search(text, start + PIECE)
        stop = line_end.end() if line_end else len(text)
        yield text[start:stop]
        start = stop
