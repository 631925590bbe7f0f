"""Reads a file as clean text, with one kind of line end, composed accents and no byte-order marks."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, Any

import webencodings

from engine.errors import UserError
from engine.text import near_miss

ENCRYPTED = 1  # a bit of a zip member's flags
# The limit for each data.kind. Lists and tables cost more memory than running text, as each row is an object.
MAX_BYTES = {"text": 4 * 10**9, "lines": 10**9, "pairs": 10**9, "labelled": 10**9}
CHUNK = 1 << 16  # A chunk of text ends at the first line end after this many characters.
PACKED: dict[str, Callable[[IO[bytes]], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
LINE_END = re.compile(r"\r\n?|\n")


class Folder:  # This reads files on disk, through methods that `Archive` overrides.
    def __init__(self, root: Path) -> None:
        self.root = root

    def matching(self, pattern: str) -> list[Path]:
        return [file for file in self.root.glob(pattern) if file.is_file()]

    def has(self, file: Path) -> bool:
        return file.is_file()

    def size(self, file: Path) -> int:
        return file.stat().st_size

    def open(self, file: Path) -> AbstractContextManager[IO[bytes]]:
        return file.open("rb")


class Archive(Folder):
    """A zip archive that is read like a folder, in memory. Its files have paths such as notes.zip/a.txt."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(root.read_bytes()))
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise UserError(f"{root} cannot be read as a zip archive: {error}.") from None
        members = {
            tuple(filter(None, member.filename.replace("\\", "/").removeprefix("./").split("/"))): member
            for member in self._zip.infolist()
            if not member.is_dir()
        }
        visible = [parts for parts in members if parts and not any(part[0] == "." for part in parts)]
        # Zipping a folder puts everything below its name. Drop that name, or it would be taken for a label.
        has_one_top = len({parts[0] for parts in visible}) == 1 and all(len(parts) > 1 for parts in visible)
        start = 1 if has_one_top else 0
        self._members = {root.joinpath(*parts[start:]): members[parts] for parts in visible}

    def matching(self, pattern: str) -> list[Path]:
        pattern = pattern.replace("**/", "*")  # fnmatch's * already crosses folders
        names = {file: file.relative_to(self.root).as_posix() for file in self._members}
        return [file for file, name in names.items() if fnmatchcase(name, pattern)]

    def has(self, file: Path) -> bool:
        return file in self._members

    def size(self, file: Path) -> int:
        return self._members[file].file_size

    @contextmanager
    def open(self, file: Path) -> Iterator[IO[bytes]]:
        member = self._members[file]
        if member.flag_bits & ENCRYPTED:
            raise UserError(f"{self.root} has a password. Unpack it, and give the folder.")
        try:
            with self._zip.open(member) as opened:
                yield opened
        except (zipfile.BadZipFile, NotImplementedError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise UserError(f"{file} cannot be unpacked: {error}.") from None


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


class NotTextError(UserError):
    """The file is a picture, an archive or the like. In a folder, such a file is skipped."""


@dataclass(frozen=True)
class Document:
    """A file's text, in chunks of whole lines, because one emoji quadruples the memory of a whole string."""

    path: Path
    chunks: list[str]
    delimiter: str | None = None  # set if it is certain, as when another format was converted to this text

    @property
    def ending(self) -> str:
        return ending(self.path)

    def lines(self) -> Iterator[str]:
        for chunk in self.chunks:
            yield from chunk.removesuffix("\n").split("\n")


def read_bytes(path: Path, folder: Folder, kind: str) -> bytes:
    """Return the file's bytes, decompressed if it ends in .gz, .bz2 or .xz."""
    try:
        with folder.open(path) as file:
            if (unpack := PACKED.get(path.suffix.lower())) is None:
                return file.read()
            chunks: list[bytes] = []
            with unpack(file) as contents:
                while chunk := contents.read(1 << 24):  # A small file can unpack to any size.
                    chunks.append(chunk)
                    require_size(path, sum(map(len, chunks)), kind)
            return b"".join(chunks)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise UserError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def as_document(path: Path, text: str, delimiter: str | None = None) -> Document:
    return Document(path, [clean(chunk) for chunk in _chunks(text)], delimiter)


def ending(path: Path) -> str:
    """Return ".csv" for both data.csv and data.csv.gz, and "" for a name such as Apache-2.0."""
    suffix = unpacked(path).suffix.lower()
    return "" if suffix[1:].isdigit() else suffix


def unpacked(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in PACKED else path


def require_size(path: Path | str, size: int, kind: str) -> None:
    if size > MAX_BYTES[kind]:
        raise UserError(
            f"{path} holds at least {size / 1e9:.2f} GB, and the limit is {MAX_BYTES[kind] / 1e9:g} GB "
            f'for data.kind = "{kind}". Use a part of it.'
        )


def clean(text: str) -> str:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Files joined with cat have byte-order marks in the middle.
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))


def plain_spaces(text: str) -> str:
    """Replace the no-break spaces that text pasted from the web often has."""
    return text.replace("\xa0", " ").replace("\u202f", " ")


def trimmed(text: str) -> str:
    """Strip the spaces around a text. If it has several lines, the first keeps its indentation."""
    inner = text.strip()
    if "\n" not in inner:
        return inner
    indentation = text[: len(text) - len(text.lstrip())].rpartition("\n")[2]
    # A single space does not count as indentation. GPT-3's fine-tuning files start answers with one.
    return inner if indentation == " " else indentation + inner


def looks_binary(data: bytes) -> bool:
    return b"\0" in data or data.startswith(b"%PDF")


def decode(path: Path, data: bytes, encoding: str) -> str:
    if data.startswith((b"ustar\0", b"ustar  \0"), 257):  # the signature in a tar header
        raise NotTextError(f"{path} is a tar archive. Unpack it and give the folder, or give a .zip.")
    try:
        text: str = webencodings.decode(data, _codec(encoding), "strict")[0]
    except UnicodeDecodeError as error:
        if error.encoding[:6] != "utf-16" and looks_binary(data):
            raise NotTextError(f"{path} is not a text file. Unpack it, or save it as text or CSV.") from None
        line = _line_number_after(error.object[: error.start].decode(error.encoding, "replace"))
        raise UserError(
            f"{path}, line {line:,}: the byte 0x{error.object[error.start]:02X} is not {encoding} text. "
            'Set data.encoding to the one the file was saved in, such as "latin-1" (Western European), '
            '"gbk" (Chinese) or "shift_jis" (Japanese).'
        ) from None
    if (at := text.find("\0")) >= 0:
        raise NotTextError(
            f"{path} is not a text file: line {_line_number_after(text[:at]):,} has a NUL byte. "
            'If it is UTF-16 without a byte-order mark, set data.encoding = "utf-16le".'
        )
    return text


def _line_number_after(text: str) -> int:
    return 1 + text.count("\n") + text.count("\r") - text.count("\r\n")


def _codec(label: str) -> object:
    """Look up an encoding. The web's names come first, since they read "latin1" as Windows writes it."""
    if known := webencodings.lookup(label):
        return known
    try:
        "a".encode(label)  # This raises for codecs such as base64, which are not for text.
    except (LookupError, ValueError):
        hint = near_miss(label, webencodings.LABELS)
        raise UserError(f"data.encoding = {label!r} is not a known encoding.{hint}") from None
    codec = codecs.lookup(label)
    return webencodings.lookup(codec.name) or webencodings.Encoding(codec.name, codec)


def _chunks(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        line_end = LINE_END.search(text, start + CHUNK)
        stop = line_end.end() if line_end else len(text)
        yield text[start:stop]
        start = stop
