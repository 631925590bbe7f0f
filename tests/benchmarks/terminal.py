"""Timings of the real playground, in a pseudo-terminal."""

import json
import tempfile
import time
from pathlib import Path
from statistics import quantiles

from tests.tui_app.playground.pseudo_terminal import Terminal

SIZE = (140, 40)
# Each key opens a pane, and these words are first drawn with it.
PANE_WORDS = {b"r": "train/val", b"t": "smooth"}  # between them, the whole dashboard is redrawn


def steps_logged(folder):
    return sum(file.stat().st_size // 8 for file in folder.glob("runs/*/steps.f32"))


def training_seconds(terminal, folder):
    """From the first step to the last, as the run folder shows them."""
    while not steps_logged(folder):
        terminal.read(0.05)
    started = time.perf_counter()
    [status] = folder.glob("runs/*/status.json")
    while json.loads(status.read_text())["status"] != "finished":
        terminal.read(0.05)
    return time.perf_counter() - started


def speed_share(root, *arguments):
    seconds = {}
    for command in ("run", "open"):
        folder = Path(tempfile.mkdtemp(dir=root))
        with Terminal(folder, command, *arguments, size=SIZE) as terminal:
            if command == "open":
                terminal.wait_for("space")
                terminal.send(b" ")
            seconds[command] = training_seconds(terminal, folder)
    return seconds["run"] / seconds["open"]


def key_milliseconds(terminal):
    """The 95th percentile of 100 changes of pane."""
    times = []
    for key, word in list(PANE_WORDS.items()) * 50:
        started = time.perf_counter()
        terminal.send(key)
        terminal.wait_for(word)
        times.append(1000 * (time.perf_counter() - started))
        while time.perf_counter() - started < 0.15:
            terminal.read(0.01)
    return quantiles(times, n=20)[-1]


def responsiveness(root):
    folder = Path(tempfile.mkdtemp(dir=root))
    started = time.perf_counter()
    with Terminal(folder, "open", "mlp-classic", "--set=train.steps=5000000", size=SIZE) as terminal:
        terminal.wait_for("space")
        first_frame = time.perf_counter() - started
        terminal.send(b" ")
        latencies = []
        for steps in (1000, 1_000_000):
            while steps_logged(folder) < steps:
                terminal.read(0.1)
            latencies.append(key_milliseconds(terminal))
        started = time.perf_counter()
        terminal.send(b"q")
        terminal.exit_status()
        leaving = time.perf_counter() - started
    return (
        f"first frame in {first_frame:.2f} s; 95% of keys drawn within {latencies[0]:.0f} ms, "
        f"and {latencies[1]:.0f} ms after a million steps; quit in {leaving:.2f} s"
    )
