import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from engine.runs.folder import RunFolder
from tests.tui_app.playground.driving import ENDLESS, tiny_preset
from tests.tui_app.playground.pseudo_terminal import Terminal

RUN = RunFolder(Path("runs/tiny-1"))


def training(**options) -> Terminal:
    return Terminal(Path(), "open", tiny_preset(), "--set", ENDLESS, **options)


def start(terminal: Terminal) -> None:
    terminal.wait_for("to train")
    terminal.send(b" ")
    terminal.wait_for(" left")


def test_space_trains_q_leaves_and_sample_reads_the_run():
    with training() as terminal:
        start(terminal)
        terminal.send(b"\xff\xfe")  # as after a tmux reattach
        terminal.wait_for(" left")
        terminal.send(b"q")
        assert terminal.exit_status() == 0
        assert f"nplm-tui resume {RUN.path}" in terminal.text
    command = [sys.executable, "-m", "tui_app", "sample", str(RUN.path), "-n", "3", "--json"]
    assert len(json.loads(subprocess.check_output(command))["samples"]) == 3


@pytest.mark.parametrize("hangs_up", [True, False], ids=["with a signal", "without one"])
def test_a_vanished_terminal_leaves_a_saved_run_and_no_process(hangs_up):
    with training(hangs_up=hangs_up) as terminal:
        start(terminal)
        terminal.close()
        assert terminal.exit_status() == 128 + signal.SIGHUP
    assert RUN.status().step > 0


def test_a_signal_gives_the_terminal_back():
    with training() as terminal:
        terminal.wait_for("to train")
        terminal.process.terminate()
        assert terminal.exit_status() == 128 + signal.SIGTERM
        assert b"\x1b[?1049l" in terminal.output


def test_the_interface_does_not_import_torch():
    check = "import sys, tui_app.playground; assert not {'torch', 'plotext'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
