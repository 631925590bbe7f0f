"""NPLM_TUI_RANDOM_SECONDS sets how long this goes on, and NPLM_TUI_RANDOM_SEED which keys it presses."""

import asyncio
import os
import random
import time
from pathlib import Path

from textual import events
from textual.geometry import Size

from engine.config.files import catalogue
from engine.service.replies import Failed
from engine.service.thread import Engine
from tests.tui_app.playground.driving import ENDLESS, in_event_loop, playing, tiny_preset
from tui_app.playground import menus, screen
from tui_app.playground.files import FilePicker
from tui_app.playground.panes.settings import SettingsPane

# Without / and ~, no typed path leaves the test's folder.
CHARACTERS = "tesilocrdanpmbfuxkvgw?+-[].!0123李zTTUXShH"
KEYS = [
    *CHARACTERS,
    *["space", "enter", "escape", "up", "down"] * 4,
    *("left", "right", "tab", "shift+tab", "pagedown", "pageup", "backspace", "slash"),
    *("shift+left", "shift+right", "shift+up", "shift+down"),
    *("ctrl+s", "ctrl+t", "ctrl+g", "ctrl+p"),
]
LESSON = '[lesson]\ntitle = "t"\nquestion = "q"\ntext = "x"\nlook_for = "l"\n'
# Random digits in these would only test how much memory and time the machine has.
COSTLY = (
    "_size",
    "_dim",
    "layers",
    "threads",
    "compile",
    "accumulate",
    "finetune.",
    "source",
    "probe.",
    "steps",
)


class WatchedEngine(Engine):
    bugs: tuple[str, ...] = ()

    def drain(self):
        drained = super().drain()
        self.bugs += tuple(e.message for e in drained if isinstance(e, Failed) and "A bug" in e.message)
        return drained


def keep_it_small_and_local(monkeypatch):
    offline = [preset for preset in catalogue() if preset.name in ("bigram", "mlp-2d")]
    monkeypatch.setattr(menus, "catalogue", lambda: offline)
    monkeypatch.setattr(screen, "write_report", lambda *_: asyncio.sleep(0))
    listing, edit = FilePicker.matching, SettingsPane.action_edit

    def listing_within(picker, typed):
        return [] if ".." in typed else [c for c in listing(picker, typed) if c.name != "../"]

    def edit_if_cheap(pane):
        if not any(word in pane.key for word in COSTLY):
            edit(pane)

    monkeypatch.setattr(FilePicker, "matching", listing_within)
    monkeypatch.setattr(SettingsPane, "action_edit", edit_if_cheap)


@in_event_loop
async def test_random_keys_and_resizes_crash_nothing(monkeypatch):
    keep_it_small_and_local(monkeypatch)
    tiny_preset("course/a.toml", LESSON)
    tiny_preset("course/b.toml", LESSON + 'vary = ["train.lr=0.1,1e9"]')
    gpt = Path(tiny_preset("course/c.toml", LESSON + 'pane = "inside"'))
    gpt.write_text(gpt.read_text().replace("[model]", '[model]\ntype = "gpt"'))
    chance = random.Random(int(os.environ.get("NPLM_TUI_RANDOM_SEED", 0)))
    engine = WatchedEngine(Path("runs"))
    async with playing("course", ENDLESS, engine=engine) as player:
        player.app.exit = lambda *_, **__: None  # the palette offers to quit
        await player.press("space")
        await player.until(lambda: player.workspace.step)
        deadline = time.monotonic() + float(os.environ.get("NPLM_TUI_RANDOM_SECONDS", 3))
        while time.monotonic() < deadline:
            if chance.random() < 0.06:
                size = Size(
                    chance.choice((1, 9, 40, 80, 80, 140, 250)), chance.choice((1, 5, 24, 24, 40, 70))
                )
                player.app._driver._size = size
                player.app.post_message(events.Resize(size, size))
            await player.press(*chance.choices(KEYS, k=chance.choice((1, 1, 5))))
            await asyncio.sleep(chance.choice((0, 0, 0, 0.1)))
            assert player.app.is_running
    assert not engine.bugs
