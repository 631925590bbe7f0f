"""Replacing a file so that a kill or a full disk leaves the old one whole."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Windows will not replace a file while anyone has it open, and readers take no lock.
READER_WAIT_SECONDS = 5.0 if os.name == "nt" else 0.0


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which then takes the place of `path`."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        _replace(partial, path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a failed write names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def building(folder: Path) -> Iterator[Path]:
    """Yields a hidden folder to fill, which then takes the place of `folder`: a new or an empty one."""
    folder = folder.resolve()
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)  # from a kill
    partial.mkdir(parents=True)
    try:
        yield partial
        if folder == Path.cwd():  # a shell that stands in a replaced folder would see nothing in it
            for path in partial.iterdir():
                path.rename(folder / path.name)
        else:
            with suppress(FileNotFoundError):
                folder.rmdir()
            partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _replace(partial: Path, path: Path) -> None:
    deadline = time.monotonic() + READER_WAIT_SECONDS
    while True:
        try:
            partial.replace(path)
            return
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.01)


def copy(source: Path, path: Path) -> None:
    with replacing(path) as partial:
        shutil.copyfile(source, partial)


def remove_leftovers(folder: Path) -> None:
    """Half-written files from a kill, ours and safetensors'. Only the folder's writer may do this."""
    for path in (*folder.glob(".*.partial"), *folder.glob(".tmp??????")):
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")
