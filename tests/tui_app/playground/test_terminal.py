import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from engine.runs.folder import RunFolder
from tests.systems.marks import needs_a_pseudo_terminal
from tests.tui_app.playground.driving import ENDLESS, tiny_preset
from tests.tui_app.playground.pseudo_terminal import Terminal
from tui_app.playground.terminal import PasteParser

RUN = RunFolder(Path("runs/tiny-1"))


def training(**options) -> Terminal:
    return Terminal(Path(), "open", tiny_preset(), "--set", ENDLESS, **options)


def start(terminal: Terminal) -> None:
    terminal.wait_for("to train")
    terminal.send(b" ")
    terminal.wait_for(" left")


@needs_a_pseudo_terminal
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


@needs_a_pseudo_terminal
@pytest.mark.parametrize("hangs_up", [True, False], ids=["with a signal", "without one"])
def test_a_vanished_terminal_leaves_a_saved_run_and_no_process(hangs_up):
    with training(hangs_up=hangs_up) as terminal:
        start(terminal)
        terminal.close()
        assert terminal.exit_status() == 128 + signal.SIGHUP
    assert RUN.status().step > 0


@needs_a_pseudo_terminal
def test_a_signal_gives_the_terminal_back():
    with training() as terminal:
        terminal.wait_for("to train")
        terminal.process.terminate()
        assert terminal.exit_status() == 128 + signal.SIGTERM
        assert b"\x1b[?1049l" in terminal.output


def pasted(text: bytes) -> bytes:
    return b"\x1b[200~" + text + b"\x1b[201~"


@needs_a_pseudo_terminal
def test_a_paste_outside_a_field_does_nothing_and_inside_one_stays_text():
    with training() as terminal:
        terminal.wait_for("to train")
        for text in (b"\x1b[31mnext\x1b[0m", b"\xff x q", b"\x1b\x1b[A q", b"\x1b[201~ q"):
            terminal.send(pasted(text))
        terminal.send(b"f" + pasted(b"\x1b[31mnext\x1b]52;c;aGk=\x07"))
        terminal.wait_for(re.escape(r"\x1b[31mnext\x1b]52;c;aGk=\x07"))
        assert b"\x1b]52" not in terminal.output
        terminal.send(b"\x03")
        assert terminal.exit_status() == 0
    assert not RUN.path.exists()


@needs_a_pseudo_terminal
def test_keys_that_follow_a_paste_at_once_act_after_it():
    with training() as terminal:
        terminal.wait_for("to train")
        terminal.send(b"f" + pasted(f'"{Path("names.txt").resolve()}"\n'.encode()) + b"\r")
        terminal.wait_for("one item")
        terminal.send(b"\x1b")
        terminal.wait_for("to train")


@pytest.mark.parametrize("size", [1, 4, 100])
def test_a_paste_may_arrive_in_pieces(size):
    sent, parser = (b"a" + pasted(b"\x1b[31mnext\x1b") + b"b").decode(), PasteParser()
    first, paste, last = (
        event for at in range(0, len(sent), size) for event in parser.feed(sent[at : at + size])
    )
    assert (first.key, paste.text, last.key) == ("a", r"\x1b[31mnext\x1b", "b")


def test_the_interface_does_not_import_torch():
    check = "import sys, tui_app.playground; assert not {'torch', 'plotext'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
