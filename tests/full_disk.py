"""A disk that fills up at a chosen write, without the need for root.

The kernel's limit on the size of a file does the refusing, so a write is really cut short, also inside a
library that is not written in Python. The limit is lowered as the chosen write begins.
"""

import builtins
import errno
import io
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import safetensors.numpy

resource = pytest.importorskip("resource", reason="Windows has no limit on the size of a file")
SPARE_BYTES = 5  # that the chosen write still gets, which is less than any entry of a log


@dataclass
class Disk:
    fills_at: float  # the number of the first write that fails, counting from 1
    stays_full: bool  # or else there is room again at the next write
    writes: int = 0
    refusals: int = 0

    @property
    def is_full(self) -> bool:
        return self.writes == self.fills_at or (self.stays_full and self.writes > self.fills_at)

    def begin_write(self, size: int = 0) -> None:
        """`size` is that of the file which is about to be written to."""
        self.writes += 1
        if self.writes == self.fills_at:
            _limit_file_size(size + SPARE_BYTES)
        else:
            _limit_file_size(0 if self.is_full else None)

    def make_entry(self, path: Any) -> None:
        """A new folder or an empty file takes room too, but the kernel's limit does not count it."""
        if not os.path.lexists(path):
            self.begin_write()
            if self.is_full:
                self.refusals += 1
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), os.fspath(path))


def _limit_file_size(size: int | None) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most if size is None else size, most))


@contextmanager
def filling_disk(fills_at: float, stays_full: bool = True) -> Iterator[Disk]:
    """Counts the writes under the working folder, and fails them from number `fills_at` on."""
    disk, root = Disk(fills_at, stays_full), Path.cwd()

    def is_watched(path: Any) -> bool:
        return isinstance(path, str | Path) and Path(path).absolute().is_relative_to(root)

    def on_open(path: Any, mode: str = "r", *_: Any, **__: Any) -> None:
        if is_watched(path) and set(mode) & set("wxa"):
            disk.begin_write(Path(path).stat().st_size if "a" in mode and Path(path).exists() else 0)

    def on_os_open(path: Any, flags: int, *_: Any, **__: Any) -> None:
        if is_watched(path) and flags & os.O_CREAT:
            disk.make_entry(path)

    def on_mkdir(path: Any, *_: Any, **__: Any) -> None:
        if is_watched(path) and Path(path).parent.is_dir():
            disk.make_entry(path)

    def on_refusal(*_: Any) -> None:
        disk.refusals += 1

    def watch(owner: Any, name: str, before: Callable[..., None]) -> None:
        real = getattr(owner, name)

        def watched(*arguments: Any, **keywords: Any) -> Any:
            before(*arguments, **keywords)
            return real(*arguments, **keywords)

        patch.setattr(owner, name, watched)

    usual_handler = signal.signal(signal.SIGXFSZ, on_refusal)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", True)  # Python would keep a .pyc that was cut short
        watch(io, "open", on_open)
        watch(builtins, "open", on_open)
        watch(os, "open", on_os_open)
        watch(os, "mkdir", on_mkdir)
        watch(safetensors.numpy, "save_file", lambda *_: disk.begin_write())
        try:
            yield disk
        finally:
            _limit_file_size(None)
            signal.signal(signal.SIGXFSZ, usual_handler)
