"""The real command in a real pseudo-terminal."""

import os
import re
import select
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

ESCAPES = re.compile(rb"\x1b\[[0-9;?<>=$]*[a-zA-Z]")
# Takes the terminal as its own, as a login shell does, so that closing it sends a hang-up.
LAUNCHER = "import os, runpy; os.login_tty(0); runpy.run_module('tui_app', run_name='__main__')"
WITHOUT_HANG_UP = "import runpy; runpy.run_module('tui_app', run_name='__main__')"


class Terminal:
    def __init__(self, folder: Path, *arguments: str, size=(80, 24), hangs_up=True):
        import termios  # Windows has none

        self.master, slave = os.openpty()
        termios.tcsetwinsize(slave, size[::-1])
        settings = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            [sys.executable, "-c", LAUNCHER if hangs_up else WITHOUT_HANG_UP, *arguments],
            cwd=folder,
            env=settings | {"TERM": "xterm-256color", "PYTHONUTF8": "1"},
            stdin=slave,
            stdout=slave,
            stderr=slave,
        )
        os.close(slave)
        self.output = b""

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        self.close()

    def close(self):
        if self.master is not None:
            os.close(self.master)
            self.master = None

    def send(self, keys: bytes):
        """Later waits look only at what is drawn after this."""
        self.output = b""
        os.write(self.master, keys)

    def read(self, seconds: float):
        if self.master is None:
            time.sleep(seconds)
        elif select.select([self.master], [], [], seconds)[0]:
            with suppress(OSError):
                self.output += os.read(self.master, 1 << 16)

    @property
    def text(self) -> str:
        return ESCAPES.sub(b"", self.output).decode(errors="replace")

    def wait_for(self, pattern: str, seconds: float = 60):
        deadline = time.monotonic() + seconds
        while not re.search(pattern, self.text):
            assert time.monotonic() < deadline, f"{pattern!r} never appeared in:\n{self.text[-2000:]}"
            self.read(0.05)

    def exit_status(self, seconds: float = 20) -> int:
        deadline = time.monotonic() + seconds
        while self.process.poll() is None:
            assert time.monotonic() < deadline, "still running"
            self.read(0.02)
        self.read(0)
        return self.process.returncode
