"""Driving the playground by keys, with the real engine, on tiny experiments."""

import asyncio
import functools
import time
from contextlib import asynccontextmanager
from pathlib import Path

from textual import events
from textual.keys import _character_to_key

from engine.service.thread import Engine
from tui_app.playground.app import Playground
from tui_app.playground.experiments import resolve
from tui_app.playground.workspace import Workspace

NAMES = [
    a + b + c for a in ("ma", "jo", "el", "sa", "ti", "ru") for b in "lnrd" for c in ("a", "ie", "o", "y")
]
TINY = """
[data]
source = "names.txt"
[model]
embedding_dim = 4
hidden_size = 16
[train]
steps = 200
[probe]
overfit_examples = 4
lr_steps = 60
"""
ENDLESS = "train.steps=100000000"


def tiny_preset(name="tiny.toml", extra="") -> str:
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.with_name("names.txt").write_text("\n".join(NAMES))
    path.write_text(TINY + extra, "utf-8")
    return name


def in_event_loop(test):
    @functools.wraps(test)
    def run(*arguments, **options):
        asyncio.run(test(*arguments, **options))

    return run


class Player:
    """Pilot's own `press` waits for the process to go idle, which it never does while it trains."""

    def __init__(self, app: Playground, pilot):
        self.app, self.pilot, self.workspace = app, pilot, app.workspace

    async def press(self, *keys: str):
        for key in keys:
            character = " " if key == "space" else key if len(key) == 1 else None
            self.app.post_message(events.Key(_character_to_key(key) if len(key) == 1 else key, character))
        handled = asyncio.Event()
        self.app.call_later(handled.set)
        await self.until(lambda: handled.is_set() or not self.app.is_running)

    async def fill(self, text: str):
        await self.press(*text, "enter")

    async def set(self, key: str, text: str):
        """Through the form."""
        await self.press("e", "/", *key, "enter", "enter", *text, "enter")

    @property
    def screen(self) -> str:
        return "\n".join(strip.text.rstrip() for strip in self.app.screen._compositor.render_strips())

    async def until(self, condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, f"gave up waiting at:\n{self.screen}"
            await asyncio.sleep(0.02)

    async def sees(self, *texts: str):
        await self.until(lambda: all(text in " ".join(self.screen.split()) for text in texts))

    async def train_to_end(self):
        await self.press("space")
        await self.until(lambda: self.workspace.state == "finished" and " finished" in self.screen)


@asynccontextmanager
async def playing(target=None, *assignments, size=(80, 24), engine=None, **options):
    experiment, lessons = resolve(target or tiny_preset(), assignments)
    runs_root = experiment.runs_root or Path("runs")
    with engine or Engine(runs_root) as running:
        app = Playground(Workspace(running, runs_root, experiment), lessons, **options)
        async with app.run_test(size=size, notifications=True) as pilot:
            yield Player(app, pilot)
