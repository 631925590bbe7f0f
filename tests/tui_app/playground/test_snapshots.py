"""The main screens as plain text, from made-up results. UPDATE_SNAPSHOTS=1 rewrites the files."""

import asyncio
import itertools
import os
import struct
from contextlib import AbstractContextManager
from pathlib import Path

import pytest

from engine import events, pictures
from engine.config import Config
from engine.probes.verdict import Verdict
from engine.service import commands
from engine.service.replies import Done, Reply
from tests.tui_app.playground.driving import in_event_loop, playing
from tests.tui_app.stored import falling_run
from tui_app.playground.views import tables

SNAPSHOTS = Path(__file__).parent / "snapshots"
RUNS = (Path("runs/first-1"), Path("runs/second-1"))
LESSON = """
[lesson]
title = "A lesson"
question = "Does more context help?"
text = "The context is how many letters the model sees before it guesses the next. Each setting runs twice."
look_for = "The longer context ends lower."
vary = ["model.block_size=3,5"]
"""
RATES = tuple(10 ** (power / 10) for power in range(-50, 5))
ANSWERS = {
    commands.Measure: events.Estimate(
        (("embedding", 270), ("hidden", 6200), ("output", 5427)), 1e-3, 10_000, 27
    ),
    commands.Generate: events.Samples(
        (events.Sample("anna", True), events.Sample("李明", False)), 10_000, True
    ),
    commands.Explain: events.Explained("an", (("a", 0.5), ("n", 5)), (("n", 0.5), ("李", 0.3), (" ", 0.1))),
    commands.FindLr: events.LrCurve(
        RATES, tuple(3.3 - min(5 * r, 1) + r * r for r in RATES), True, 0.1, "Found."
    ),
    commands.Overfit: events.OverfitReport(
        tuple(0.25 + 3 / step for step in range(1, 90)),
        0.25,
        (events.OverfitExample("...", "a", "e", 0.4, 0.5), events.OverfitExample("..a", "n", "n", 0.99, 1)),
        0.28,
        True,
        "Near the floor.",
    ),
    commands.Inspect: pictures.Inside(
        10_000, None, (("a", 1, 1), ("e", 0.8, 1.2), ("李", -1, 0), ("t", 0, -1))
    ),
    commands.DescribeData: events.DataDescribed(
        (("Read", "96 items"), ("Examples", "... -> a\n..a -> n")), (("...", "a"), ("..a", "n")), 27
    ),
    commands.Trace: pictures.Traced(
        10_000,
        "an",
        (".", "a", "n"),
        2,
        (
            pictures.Stage(
                "tokens", (2,), "The text.", None, (pictures.Heatmap("", ("",), (".", "a"), bytes(8), False),)
            ),
            pictures.Stage(
                "embedding",
                (2, 3),
                "Looks up a row.",
                pictures.Source(
                    "mlp.py", 7, ("def forward(self, tokens):", "    x = self.embedding(tokens)"), 8
                ),
                (
                    pictures.Heatmap(
                        "", (".", "a"), tuple("012"), struct.pack("6f", -2, 0.5, 1, 0, 1.5, -1), False
                    ),
                ),
            ),
        ),
        (("n", 0.5), ("李", 0.3)),
        "n",
        0.693,
    ),
    commands.PreviewSamples: events.Previewed(("anna", "李明"), 10_000),
    commands.Sweep: events.SweepReport(
        Path("runs"),
        (
            events.SweepRow(
                "block_size=3",
                {},
                RUNS[:1],
                1,
                0,
                2.21,
                0.01,
                2.2,
                None,
                11_897,
                "",
                "+0.200",
                brief="+0.200",
                headline_mean=2.21,
                headline_std=0.01,
                train_headline_mean=2.2,
            ),
            events.SweepRow(
                "block_size=5",
                {},
                RUNS[1:],
                1,
                0,
                2.01,
                0.01,
                2.0,
                None,
                15_897,
                "",
                "best",
                brief="best",
                headline_mean=2.01,
                headline_std=0.01,
                train_headline_mean=2.0,
            ),
        ),
        done=True,
    ),
}
TOUR = {  # a screen's name, and the keys that lead there from the one before
    "lesson": [],
    "compare": ["space"],
    "train": ["enter"],
    "close-up": ["left", "left", "up"],
    "settings": ["e"],
    "sample": ["s", "a", "n"],
    "inside": ["escape", "i"],
    "trace": ["T"],
    "stage": ["down"],
    "lr": ["l"],
    "overfit": ["o"],
    "runs": ["r", "v"],
    "data": ["d"],
    "help": ["?"],
}


class ScriptedEngine(AbstractContextManager):
    def __init__(self):
        self.events, self.ids = [], itertools.count(1)

    def __exit__(self, *exception):
        self.events.clear()

    def warm_up(self):
        self.events.clear()

    def send(self, command):
        number = next(self.ids)
        if answer := ANSWERS.get(type(command)):
            self.events += [Reply(number, answer), Reply(number, Done())]
        return number

    def drain(self):
        drained, self.events = self.events, []
        return drained


@pytest.mark.parametrize("size", [(80, 24), (140, 40)], ids=str)
@in_event_loop
async def test_the_main_screens(size, monkeypatch):
    monkeypatch.setattr(tables, "judge", lambda _: Verdict("learning", "It beats the bigram.", "Keep going."))
    falling_run(RUNS[0], config=Config().changed(5000, {"train.lr": 0.01}))
    falling_run(RUNS[1], 1.9, Config().with_values({"model.block_size": 5}))
    os.utime(RUNS[1], (0, 0))  # the browser lists the newest first
    Path("course").mkdir()
    Path("course/a.toml").write_text(LESSON)
    file = SNAPSHOTS / f"{size[0]}x{size[1]}.txt"
    updating = bool(os.environ.get("UPDATE_SNAPSHOTS"))
    expected = [] if updating else file.read_text("utf-8").split("\n\n\f")
    screens = []
    async with playing("course", size=size, engine=ScriptedEngine()) as player:
        for index, (name, keys) in enumerate(TOUR.items()):
            await player.press(*keys)
            for _ in range(100):
                await asyncio.sleep(1.5 if updating else 0.05)
                shown = f"== {name}\n{player.screen}\n".replace(f"runs{os.sep}", "runs/")
                if updating or shown == expected[index]:
                    break
            assert updating or shown == expected[index]
            screens.append(shown)
    if updating:
        SNAPSHOTS.mkdir(exist_ok=True)
        file.write_text("\n\n\f".join(screens), "utf-8")
