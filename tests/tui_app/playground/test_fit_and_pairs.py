"""Fitting a picked file, and asking a model of pairs."""

from pathlib import Path

from tests.engine.test_pairs import by_category
from tests.helpers import train, write_words
from tests.tui_app.playground.driving import in_event_loop, playing


@in_event_loop
async def test_a_picked_file_is_fitted_and_the_winner_is_open():
    write_words("mine.txt", 40)
    async with playing() as player:
        await player.press("f", *"mine.txt", "enter", "enter")
        await player.sees("Reading mine.txt as a list.", "counts, order", "The winner is open")
        assert player.workspace.history.run.fit_file.exists()
        await player.press("s")
        await player.sees("copied from the data")


@in_event_loop
async def test_an_ambiguous_file_is_asked_about_and_a_paused_fit_reopens():
    Path("towns.csv").write_text("name,country\n" + "".join(f"t{n},c{n % 2}\n" for n in range(20_000)))
    async with playing() as player:
        await player.press("f", *"towns.csv", "enter", "enter")
        await player.sees("What should the model learn?")
        await player.press("down", "enter")
        await player.sees("given country, write name", "steps")
        await player.press("space")
        await player.sees("and paused", "‖ paused")
    async with playing("runs/towns-1") as player:
        await player.sees("given country, write name", "space continue")
        await player.press("space")
        await player.sees("fitting")


@in_event_loop
async def test_a_file_that_needs_a_setting_gets_it_in_the_pane():
    Path("old.txt").write_bytes("".join(f"é{n}\n" for n in range(30)).encode("latin-1"))
    async with playing() as player:
        await player.press("f", *"old.txt", "enter", "enter")
        await player.sees("data.encoding")
        await player.press("v")
        await player.fill("minutes=0.001 data.encoding=latin-1")
        await player.sees("The winner is open")


@in_event_loop
async def test_the_console_lists_the_categories_and_answers_one():
    async with playing(str(train(by_category()).path)) as player:
        await player.press("s")
        await player.sees("2 categories", "hard ones", "Soft ->")
        await player.press(*"har")
        await player.sees("1 of 2")
        await player.fill("d ones")
        await player.until(lambda: "->" not in player.screen and "copied from the data" in player.screen)
