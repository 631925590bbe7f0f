"""The size and time beside the form cost nothing while someone types or trains."""

from pathlib import Path

from engine.service.commands import Measure
from engine.service.thread import Engine
from tests.tui_app.playground.driving import ENDLESS, in_event_loop, playing


class WatchedEngine(Engine):
    def __init__(self):
        super().__init__(Path("runs"))
        self.measured = []

    def send(self, command):
        if isinstance(command, Measure):
            self.measured.append(command.config)
        return super().send(command)


def parameters(hidden_size, letters=15):
    return f"{letters * 4 + (3 * 4 + 1) * hidden_size + (hidden_size + 1) * letters:,} parameters"


@in_event_loop
async def test_the_count_follows_the_typing_and_only_enter_has_it_timed():
    async with playing(engine=(engine := WatchedEngine())) as player:
        await player.press("e")
        await player.sees("steps in about", parameters(16))
        await player.press("/", *"model.hidden_size", "enter", *"3200000")
        await player.sees("Timed once you press enter", parameters(3_200_000))
        await player.press(*["backspace"] * 5, "enter")
        await player.until(lambda: len(engine.measured) > 1)
        await player.sees("steps in about", parameters(32))
    assert [config.model.hidden_size for config in engine.measured] == [16, 32]


@in_event_loop
async def test_a_run_in_progress_is_its_own_estimate():
    async with playing(None, ENDLESS, engine=(engine := WatchedEngine())) as player:
        await player.press("space", "e")
        await player.sees("100,000,000 steps in about", parameters(16), "embedding")
    assert not engine.measured
