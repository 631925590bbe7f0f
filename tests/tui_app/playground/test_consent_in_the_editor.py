"""Opening an editor is no yes, and a yes covers one exact text."""

from pathlib import Path

import pytest

from engine.config.exercises import unsolved
from engine.config.files import load_config
from engine.user_code.consent import is_trusted
from tests.engine.models.own import TELLTALE, write_model
from tests.helpers import command, write_program
from tests.tui_app.playground.driving import in_event_loop, playing, tiny_preset

RAN = Path("it-ran")
WARNING = "You have not agreed to run this code"


@pytest.fixture(autouse=True)
def _editor_that_changes_nothing(monkeypatch):
    monkeypatch.setenv("EDITOR", str(write_program("editor", "")))


def their_preset(extra=""):
    Path("theirs.toml").write_text(f'extends = "{tiny_preset()}"\n[model]\ntype = "mine.py:Net"\n{extra}')
    return "theirs.toml"


@in_event_loop
async def test_a_blank_exercise_in_the_settings_vouches_for_no_file():
    write_model(code=TELLTALE)
    their_preset(f"exercise = \"forward\"\ncode = '''\n{unsolved('forward')}'''\n")
    async with playing("theirs.toml") as player:
        await player.press("space")
        await player.sees(WARNING)
        assert not is_trusted(player.workspace.next_config.model)
        await player.press("enter", "x")  # the usual answer is no
        await player.sees("Run the Python code of mine.py:Net?")
    assert not RAN.exists()


@pytest.mark.parametrize("answer", ["escape", "enter"])
@in_event_loop
async def test_a_yes_to_an_old_run_does_not_pass_to_the_file_as_it_is_now(answer):
    write_model()
    assert command("run", their_preset(), "--trust-code", "--out", "old").status == 0
    write_model(code=TELLTALE)
    async with playing("old") as player:
        await player.press("E")
        await player.sees("mine.py has changed", WARNING)
        await player.press(answer)
    assert "--trust-code" in command("run", "theirs.toml").refusal and not RAN.exists()


@in_event_loop
async def test_a_change_to_someone_elses_code_is_no_yes_either(monkeypatch):
    write_model(code=TELLTALE)
    script = "import sys; open(sys.argv[1], 'a').write('# a note')"
    monkeypatch.setenv("EDITOR", str(write_program("editor", script)))
    async with playing(their_preset()) as player:
        await player.press("E")
        await player.sees(WARNING)
        assert not RAN.exists()
        await player.press("down", "enter")
        await player.sees("✓ finished")
    assert RAN.exists()


@in_event_loop
async def test_ones_own_edit_stays_ones_own_through_a_syntax_error(monkeypatch):
    write_model()
    async with playing(None, "model.type=mine.py:Net") as player:
        for typed, shown in (("x = (", "SyntaxError"), ("1)", "mine.py has changed")):
            script = f"import sys; open(sys.argv[1], 'a').write({typed!r})"
            monkeypatch.setenv("EDITOR", str(write_program("editor", script)))
            await player.press("E")
            await player.sees(shown)
        assert "not agreed" not in player.screen
    assert is_trusted(load_config(their_preset()).model)
