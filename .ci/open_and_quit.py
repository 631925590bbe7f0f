"""Opens the installed playground in a pseudo-terminal, trains for a moment, and quits."""

import os
import pty
import select
import subprocess
import sys
import termios
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

PATIENCE = 60


def main() -> None:
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    child = subprocess.Popen(["nplm-tui"], env=os.environ | {"TERM": "xterm-256color"}, **streams)
    screen = bytearray()

    def wait_for(what: str, happened: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not happened():
            if time.monotonic() > deadline or (child.poll() is not None and not happened()):
                child.kill()
                sys.exit(f"The playground never {what}. It ended with:\n{bytes(screen[-3000:])!r}")
            if select.select([ours], [], [], 0.05)[0]:
                with suppress(OSError):
                    screen.extend(os.read(ours, 1 << 16))

    def checkpoints() -> set[Path]:
        return set(Path("runs").glob("*/latest.safetensors"))

    before = checkpoints()
    wait_for("drew its first screen", lambda: b"space" in screen)
    os.write(ours, b" ")
    wait_for("started a run", lambda: checkpoints() - before)
    os.write(ours, b"q")
    wait_for("quit cleanly", lambda: child.poll() == 0)
    print("The playground opened, trained and quit.")


if __name__ == "__main__":
    main()
