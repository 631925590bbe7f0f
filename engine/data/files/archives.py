"""A folder and a zip archive, behind the few operations that it takes to choose and read their files."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO

from engine.errors import UserError

ENCRYPTED = 1  # a bit of a zip member's flags


class Folder:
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
    """Its files have paths such as notes.zip/monday.txt. Nothing is unpacked onto the disk."""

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
        # Zipping a folder puts everything below that folder's name, which is no class or category.
        has_one_top = len({parts[0] for parts in visible}) == 1 and all(len(parts) > 1 for parts in visible)
        start = 1 if has_one_top else 0
        self._members = {root.joinpath(*parts[start:]): members[parts] for parts in visible}

    def matching(self, pattern: str) -> list[Path]:
        pattern = pattern.replace("**/", "*")  # fnmatch's * already crosses folders
        return [
            file for file in self._members if fnmatchcase(file.relative_to(self.root).as_posix(), pattern)
        ]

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
