"""Nobody's text acts on the terminal, whichever way it is printed."""

import ast
import sys
import tomllib
from pathlib import Path

import pytest
from rich.cells import cell_len
from rich.panel import Panel
from rich.text import Text

from tests.helpers import child, outcome, tiny, write_preset
from tests.tui_app.playground.driving import in_event_loop, playing
from tui_app.cli.output import console, print_json, print_table, to_stderr, to_stdout

ROOT = Path(__file__).parents[2]
CONTROLS = "\x1b\x9b\x7f\u202e\u2066"
HOSTILE = f"\x1b]52;c;aGk=\x1b\\{CONTROLS}"


@pytest.mark.parametrize(
    "show",
    [
        to_stdout,
        to_stderr,
        lambda text: to_stdout(Text(text, "bold")),
        lambda text: to_stdout(Panel(Text("inside"), title=Text(text))),
        lambda text: print_json({text: text}),
        lambda text: print_table([text], [["cell"]]),
        lambda text: print_table(["heading"], [[text]]),
        lambda text: console("stderr").print(text),
    ],
)
def test_every_way_to_print_spells_controls_out(show, capsys):
    show(HOSTILE)
    printed = "".join(capsys.readouterr())
    assert "]52;c;aGk=" in printed and not set(CONTROLS) & set(printed)


@pytest.mark.parametrize("arguments", [[HOSTILE], ["runs", f"--{HOSTILE}"], ["runs", ".", HOSTILE]])
def test_a_usage_error_spells_out_the_argument_that_it_echoes(arguments):
    with child(*arguments) as process:
        refusal = outcome(process).refusal
    assert "]52;c;aGk" in refusal and not set(CONTROLS) & set(refusal)


def test_a_traceback_spells_controls_out():
    script = f"from tui_app.cli.streams import guard_streams; guard_streams(); raise ValueError({HOSTILE!r})"
    with child("-c", script, program=(sys.executable,)) as process:
        traceback = outcome(process).err
    assert "ValueError: \\x1b]52" in traceback and not set(CONTROLS) & set(traceback)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "ascii"])
def test_a_redirected_preset_is_safe_to_show_and_reads_back(encoding):
    column = f'Åsa\t李明 😀 \\x41 "{HOSTILE}",\n'
    preset = write_preset(tiny(values={"data.text_columns": [column]}))
    with child("presets", preset, "--set", "seed=2", env={"PYTHONIOENCODING": encoding}) as process:
        toml = outcome(process).out
    assert tomllib.loads(toml)["data"]["text_columns"] == [column]
    assert not set(CONTROLS) & set(toml) and ("李明" in toml) == (encoding != "ascii")


@in_event_loop
async def test_a_painter_that_forgets_cannot_reach_the_terminal(monkeypatch):
    monkeypatch.setattr("tui_app.playground.chrome.status_line", lambda *_: Text(HOSTILE))
    async with playing() as player:
        await player.sees("\\x1b]52;c;aGk=")
        assert not set(CONTROLS) & set(player.screen)
        assert max(map(cell_len, player.screen.splitlines())) <= 80


def test_nothing_else_prints():
    ways = {"print", "pprint", "Console", "typer.echo", "typer.secho", "os.write", "rich.print"}
    ways |= {"sys.stdout.write", "sys.stderr.write", "sys.stdout.buffer", "sys.__stdout__", "sys.__stderr__"}
    ways |= {"safe_stream", "RawStream"}
    printers = {
        path.relative_to(ROOT).as_posix()
        for package in ("engine", "presets", "tui_app")
        for path in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in ways
    }
    assert printers == {
        "engine/user_code/loading.py",  # what the user's own code prints
        "tui_app/cli/chat.py",  # the "> " before a typed line, for which line editing needs the real terminal
        "tui_app/cli/output.py",
        "tui_app/cli/streams.py",
        "tui_app/playground/terminal.py",  # what Textual draws
        "tui_app/playground/widgets/drawing.py",  # these two lay text out with a console, and print none
        "tui_app/playground/widgets/lines.py",
    }
