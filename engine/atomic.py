"""Atomic writes: after a kill or a full disk, each file or folder is either complete or absent."""

import errno
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from filelock import FileLock, Timeout

from engine.errors import UserError

# Windows will not replace a file while anyone has it open, and readers take no lock.
READER_WAIT_SECONDS = 5.0 if os.name == "nt" else 0.0
# Windows also cannot open a file at the moment when it is being replaced.
READ_RETRIES = 5 if os.name == "nt" else 0

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def retry_if_replaced(read: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Decorate a function so that it retries if another process is replacing the file that it reads."""

    @wraps(read)
    def retrying(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Value:
        for _ in range(READ_RETRIES):
            with suppress(OSError, UserError):
                return read(*arguments, **keywords)
            time.sleep(0.01)
        return read(*arguments, **keywords)

    return retrying


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` when the block ends."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        _replace(partial, path)
    except OSError as error:
        _name_in_error(error, path, partial)
        raise
    finally:
        with suppress(OSError):  # A failed cleanup must not hide the error that stopped the write.
            partial.unlink()


@contextmanager
def building(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder to fill, which becomes `folder` when the block ends.

    `folder` must be new or empty. If the process is killed, the next attempt clears the leftovers.
    """
    target = folder.resolve()
    # A folder that cannot be replaced is filled file by file. moving.json lists the files for a rollback.
    is_irreplaceable = target.is_dir() and (os.path.ismount(target) or not os.access(target.parent, os.W_OK))
    staging = (target if is_irreplaceable else target.parent) / f".{target.name}.building"
    contents, moving = staging / "contents", staging / "moving.json"

    def start_over() -> None:
        for name in json.loads(moving.read_bytes()) if moving.exists() else ():
            with suppress(FileNotFoundError):
                (target / name).rename(contents / name)
        moving.unlink(missing_ok=True)
        shutil.rmtree(contents, ignore_errors=True)

    with _locked_folder(staging, folder):
        start_over()
        if target.exists() and (not target.is_dir() or set(target.iterdir()) - {staging}):
            raise UserError(f"{folder} is not an empty folder. Give a new one.")
        try:
            contents.mkdir()
            yield contents
            if is_irreplaceable or target == Path.cwd():  # A shell would be left in the deleted folder.
                names = sorted(path.name for path in contents.iterdir())
                write_text(moving, json.dumps(names))
                for name in names:
                    (contents / name).rename(target / name)
                moving.unlink()
            else:
                _replace_folder(contents, target)
        except OSError as error:
            _name_in_error(error, folder, staging)
            raise
        finally:
            start_over()


def _name_in_error(error: OSError, path: Path, hidden: Path) -> None:
    """Put the user's path into an error that names no file, or that names only the temporary one."""
    if error.filename is None or Path(str(error.filename)).is_relative_to(hidden):
        error.strerror = error.strerror or str(error)  # NumPy's errors have only a message.
        error.filename = str(path)


@contextmanager
def _locked_folder(staging: Path, folder: Path) -> Iterator[None]:
    try:
        staging.mkdir(parents=True, exist_ok=True)
        lock = FileLock(staging / "lock", thread_local=False).acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another process is writing {folder}.") from None
    except OSError as error:
        error.filename = str(folder)  # The temporary folder's name would mean nothing to the user.
        raise
    try:
        with lock:
            yield
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _replace_folder(partial: Path, folder: Path) -> None:
    if folder.exists():
        shutil.copymode(folder, partial)  # A private folder stays private.
        if os.name == "nt":  # Windows cannot rename onto a folder, even an empty one.
            folder.rmdir()
    _replace(partial, folder)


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


def remove_leftovers(folder: Path) -> None:
    """Delete the temporary files that a killed write left. Only the folder's writer may call this."""
    for path in (*folder.glob(".*.partial"), *folder.glob(".tmp??????")):  # safetensors leaves .tmp files.
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def create_text(path: Path, text: str) -> None:
    """Write a new file atomically. Raise FileExistsError if it exists already."""
    if os.path.lexists(path):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))
    write_text(path, text)


def append(path: Path, data: bytes) -> None:
    """Append all of `data` to a log, or none of it."""
    size = None
    try:
        with path.open("ab") as file:
            size = file.tell()
            file.write(data)
    except OSError as error:
        if size is not None:
            with suppress(OSError):  # If this fails too, readers will skip the incomplete entry.
                os.truncate(path, size)
        error.filename = str(path)
        raise
