"""Times every feature as a user meets it, on a small input and a large one.

python -m tests.benchmarks.features SMALL_LIST LARGE_LIST SMALL_TEXT LARGE_TEXT

Each run is 200 steps long, so the table shows what a feature costs besides its training.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.tui_app.playground.pseudo_terminal import Terminal

# {preset} stands for the preset and its data, and RUN for the run that the first row trains.
COMMANDS = {
    "data": "data {preset}",
    "run": "run {preset} --out RUN",
    "resume, 10 steps": "resume RUN --set train.steps=210",
    "sample": "sample RUN",
    "score": "score RUN the",
    "trace": "trace RUN the",
    "eval": "eval RUN",
    "lr-find": "lr-find {preset}",
    "overfit": "overfit {preset}",
    "report": "report RUN --to report.html --lr-seconds 0",
    "export": "export RUN --to exported",
    "export to ONNX": "export RUN --to onnx --format onnx",
}
CALLS = {
    "load": "run = nplm_tui.load('RUN')",
    "sample": "run.sample()",
    "score": "run.score('the')",
    "evaluate": "run.evaluate('val')",
}
TIMING_CALLS = """
import sys, time, nplm_tui
for call in sys.argv[1:]:
    started = time.perf_counter()
    exec(call)
    print(time.perf_counter() - started)
"""
# The keys to press, and words that are first drawn with the answer.
PANES = {
    "open a run": (b"", "finished"),
    "Trace": (b"T", "embedding"),
    "Inside": (b"i", "PCA"),
    "Overfit": (b"o", "passed"),
}


def seconds_of_commands(folder, preset):
    for name, line in COMMANDS.items():
        arguments = [each for word in line.split() for each in (preset if word == "{preset}" else [word])]
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "tui_app", *arguments], cwd=folder, capture_output=True, check=True
        )
        yield f"`{name}`", time.perf_counter() - started


def seconds_of_calls(folder):
    printed = subprocess.check_output([sys.executable, "-c", TIMING_CALLS, *CALLS.values()], cwd=folder)
    return zip((f"Python: `{name}`" for name in CALLS), map(float, printed.split()), strict=True)


def seconds_of_panes(folder):
    with Terminal(folder, "open", "RUN", size=(110, 40)) as terminal:
        for name, (keys, words) in PANES.items():
            started = time.perf_counter()
            terminal.send(keys)
            terminal.wait_for(words)
            yield f"playground: {name}", time.perf_counter() - started


def column(preset, file):
    arguments = [preset, f"--set=data.source={file.resolve()}", "--set=train.steps=200"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        return dict(
            [*seconds_of_commands(folder, arguments), *seconds_of_calls(folder), *seconds_of_panes(folder)]
        )


if __name__ == "__main__":
    files = list(map(Path, sys.argv[1:]))
    columns = list(map(column, ("mlp", "mlp", "gpt-text", "gpt-text"), files))
    print(f"| seconds | {' | '.join(file.name for file in files)} |\n|{'---|' * (1 + len(files))}")
    for row in columns[0]:
        print(f"| {row} | {' | '.join(f'{each[row]:.1f}' for each in columns)} |")
