"""Editing a model beside its curve."""

from pathlib import Path

import pytest

from engine.runs.folder import RunFolder
from tests.engine.models.own import CONVOLUTION, TELLTALE, write_model
from tests.helpers import write_program
from tests.systems.marks import needs_a_pseudo_terminal
from tests.tui_app.playground.driving import in_event_loop, playing, tiny_preset
from tests.tui_app.playground.pseudo_terminal import Terminal

OWN = ("model.type=mine.py:Net", "train.steps=30")


@pytest.fixture
def editor(monkeypatch):
    """Makes $EDITOR a program that replaces one text in its file by another."""

    def set_up(old, new):
        script = "import pathlib, sys; file = pathlib.Path(sys.argv[1])"
        script += f"; file.write_text(file.read_text().replace({old!r}, {new!r}))"
        monkeypatch.setenv("EDITOR", str(write_program("editor", script)))

    return set_up


def code_of(name):
    return RunFolder(Path("runs", name)).config().model.code


@in_event_loop
async def test_an_edit_is_offered_as_a_new_run_and_drawn_over_the_last(editor):
    write_model()
    editor("tanh()", "relu()")
    async with playing(None, *OWN) as player:
        await player.train_to_end()
        await player.press("E")
        await player.sees("mine.py has changed", "drawn over the last")
        await player.press("enter")
        await player.sees("tiny-2", "✓ finished", "last run's val")
        await player.press("r", "v", "down")
        await player.sees("model.version")
    assert code_of("tiny-1") == CONVOLUTION and "relu()" in code_of("tiny-2")


@in_event_loop
async def test_a_change_from_outside_is_noticed_and_an_error_shows_its_line():
    write_model()
    async with playing(None, *OWN) as player:
        await player.train_to_end()
        write_model("(self, tokens):", "(self, tokens)")
        await player.sees("mine.py, line 21: def forward(self, tokens)", "SyntaxError")
        write_model("self.output(x)", "self.outptu(x)")
        await player.sees("mine.py has changed")
        await player.press("enter")
        await player.sees("mine.py, line 25: return self.outptu(x)")
        write_model("width=16", "width=8")
        await player.sees("mine.py has changed")
        await player.press("enter")
        await player.sees("✓ finished", "last run's val")
    assert "width=8" in code_of("tiny-2")


@in_event_loop
async def test_an_edit_that_is_put_off_goes_into_the_next_run_and_not_into_this_one(editor):
    write_model()
    editor("kernel=3", "kernel=2")
    async with playing(None, *OWN) as player:
        await player.train_to_end()
        await player.press("E")
        await player.sees("mine.py has changed")
        await player.press("escape", "u")
        await player.sees("45/45", "✓ finished")
        await player.set("options.width", "4")
        await player.sees("kernel (2)")
        await player.train_to_end()
    assert code_of("tiny-1") == CONVOLUTION and "kernel=2" in code_of("tiny-2")
    assert RunFolder(Path("runs/tiny-2")).config().model.options == {"width": 4}


@in_event_loop
async def test_a_built_in_family_is_written_out_to_be_edited(editor):
    editor("nn.Tanh()", "nn.ReLU()")
    async with playing() as player:
        await player.train_to_end()
        await player.press("E", "enter")
        await player.sees("my_mlp.py has changed")
        await player.press("enter")
        await player.sees("my_mlp-1", "✓ finished", "last run's val")
    assert "= nn.ReLU()" in code_of("my_mlp-1")


@in_event_loop
async def test_code_that_a_toml_brings_waits_for_a_yes():
    write_model(code=TELLTALE + "# in the playground\n")
    Path("theirs.toml").write_text(f'extends = "{tiny_preset()}"\n[model]\ntype = "mine.py:Net"\n')
    async with playing("theirs.toml", "train.steps=30") as player:
        for answer in ([], [*"yes"]):
            assert not Path("it-ran").exists()
            await player.press("space")
            await player.sees("Run the Python code of mine.py:Net?")
            await player.press(*answer, "enter")
        await player.sees("✓ finished")
    assert Path("it-ran").exists()


@in_event_loop
async def test_an_editor_that_is_not_there_is_named(monkeypatch):
    write_model()
    monkeypatch.setenv("EDITOR", "no-such-editor --wait")
    async with playing(None, *OWN) as player:
        await player.press("E")
        await player.sees("$EDITOR is no-such-editor --wait")


@needs_a_pseudo_terminal
def test_the_editor_gets_the_terminal_and_gives_it_back(monkeypatch):
    write_model()
    script = "import sys; open(sys.argv[1], 'a').write('# ' + input('type: ') + chr(10))"
    monkeypatch.setenv("EDITOR", str(write_program("editor", script)))
    with Terminal(Path(), "open", tiny_preset(), "--set", OWN[0], "--set", OWN[1]) as terminal:
        terminal.wait_for("to train")
        terminal.send(b"E")
        terminal.wait_for("type: ")
        terminal.send(b"edited\n")
        terminal.wait_for("has changed")
        terminal.send(b"\r")
        terminal.wait_for("finished")
        terminal.send(b"q")
        assert terminal.exit_status() == 0
    assert code_of("tiny-1").endswith("# edited\n")


@in_event_loop
async def test_what_an_edit_outdates_is_said():
    write_model()
    async with playing(None, *OWN, "model.options.kernel=2") as player:
        await player.press("c", "v", *"model.options.width=2,4", "enter")
        await player.sees("best")
        write_model("kernel=3", "taps=3", "= kernel", "= kernel = taps")
        await player.sees("Your model.options.kernel no longer applies.")
        await player.press("escape")
        await player.sees("from earlier settings or code")
