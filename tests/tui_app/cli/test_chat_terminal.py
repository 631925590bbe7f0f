"""chat at a real terminal."""

import os
import select
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest

from tests.engine.test_pairs import reversing
from tests.helpers import COMMAND, PATIENCE, train

pty = pytest.importorskip("pty", exc_type=ImportError)
termios = pytest.importorskip("termios")


@contextmanager
def chatting():
    arguments = [*COMMAND, "chat", str(train(reversing(steps=1)).path), "--json"]
    ours, theirs = pty.openpty()
    with subprocess.Popen(arguments, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE) as process:
        try:
            read_until(ours, b"> ")
            yield process, ours
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_a_line_longer_than_the_terminal_would_take_arrives_whole():
    with chatting() as (process, terminal):
        for _ in range(50):  # in parts, since nothing else reads the echo
            os.write(terminal, b"a" * 100)
            read_until(terminal, b"a")
        os.write(terminal, b"\n")
        assert b"The prompt takes 5,002 tokens" in read_until(terminal, b"sees only")
        os.write(terminal, b"/quit\n")
        assert process.communicate(timeout=PATIENCE)[0].startswith(b"{")


def test_ctrl_c_at_the_prompt_leaves_the_terminal_as_it_was():
    with chatting() as (process, terminal):
        os.write(terminal, b"x")
        read_until(terminal, b"x")
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        # Python sleeps through a signal that comes between readline's echo and its next wait for a key.
        process.send_signal(signal.SIGINT)  # This does nothing if the process has ended.
        assert process.wait(PATIENCE) == 130
        assert termios.tcgetattr(terminal)[3] & termios.ECHO


def read_until(terminal, text):
    seen = b""
    while text not in seen:
        assert select.select([terminal], [], [], PATIENCE)[0], seen
        seen += os.read(terminal, 1 << 16)
    return seen
