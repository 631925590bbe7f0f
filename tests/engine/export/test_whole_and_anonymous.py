"""An export is whole or absent, and says nothing of whose computer it came from."""

import os
import socket
import sys
import tomllib
from pathlib import Path

import pytest

from engine.atomic import building
from engine.config import validated
from engine.errors import UserError
from engine.export.names import ShortNames
from tests.helpers import child, command, outcome, tiny, train

KILLED_EXPORT = """
import os
from engine.export import folder
from tui_app.cli.main import main
folder.write_csv = lambda *_: os._exit(9)
main()
"""
KILLED_BETWEEN_MOVES = """
import os, pathlib
from engine.atomic import building
with building(pathlib.Path()) as folder:
    (folder / "a").touch(), (folder / "b").touch()
    rename = pathlib.Path.rename
    pathlib.Path.rename = lambda *paths: (rename(*paths), os._exit(9))
"""


def kill(script, *arguments):
    with child("-c", script, *arguments, program=(sys.executable,)) as process:
        assert outcome(process).status == 9


def live_at(folder, monkeypatch):
    home = Path(folder).absolute()
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(home))
    return home


def test_a_killed_export_is_absent_and_the_retry_works():
    run = train(tiny())
    kill(KILLED_EXPORT, "export", run.path, "--to", "handed/out")
    assert not Path("handed/out").exists()
    assert "steps.csv" in command("export", run.path, "--to", "handed/out", "--json").json["files"]
    assert list(Path("handed").iterdir()) == [Path("handed/out")]


def test_the_working_folder_is_filled_in_place_even_after_a_kill(monkeypatch):
    Path("here").mkdir()
    monkeypatch.chdir("here")
    kill(KILLED_BETWEEN_MOVES)
    with building(Path()) as folder:
        (folder / "c").touch()
    assert list(Path().iterdir()) == [Path("c")]


def test_nothing_is_written_beside_a_folder_whose_parent_is_read_only(monkeypatch):
    out = Path("parent/out").resolve()
    out.mkdir(parents=True)
    monkeypatch.setattr(os, "access", lambda path, _: path != out.parent)  # root may write anywhere
    with building(out) as folder:
        (folder / "a").touch()
        assert list(out.parent.iterdir()) == [out]
    assert list(out.iterdir()) == [out / "a"]


def test_a_folder_has_one_builder_and_stays_private():
    Path("out").mkdir(mode=0o700)
    private = Path("out").stat().st_mode
    with building(Path("out")) as folder:
        (folder / "a").touch()
        with pytest.raises(UserError, match="Another process"), building(Path("out")):
            pass
    assert Path("out/a").exists() and Path("out").stat().st_mode == private


def test_an_export_names_no_folder_and_no_computer(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "jos-laptop")
    run = train(tiny("gpt", {"finetune.base": str(train(tiny("gpt")).path.resolve())}))
    assert command("export", run.path, "--to", "out", "--tensorboard").status == 0
    for path in Path("out").rglob("*"):
        held = path.name.encode() + (path.read_bytes() if path.is_file() else b"")
        assert b"jos-laptop" not in held and Path.cwd().name.encode() not in held
    settings = tomllib.loads(Path("out/settings.toml").read_text("utf-8"))
    assert (settings["data"]["source"], settings["finetune"]["base"]) == ("words.txt", "tiny-1")


@pytest.mark.parametrize(
    ("paths", "shown"),
    [
        (["/people/jo/train/a.txt", "/people/jo/val/a.txt"], ["train/a.txt", "val/a.txt"]),
        (["/people/jo/a.txt", "/data/a.txt"], ["~/a.txt", "data/a.txt"]),
        (["/people/jo", "/people/jo/names"], ["~", "./names"]),
        (["/people/jo/notes/**/*.md", r"C:\Users\Jo Doe\b.txt"], ["notes/**/*.md", "b.txt"]),
        (["names", "/a.txt"], ["names", "a.txt"]),
    ],
)
def test_a_path_keeps_only_what_tells_it_apart(paths, shown, monkeypatch):
    live_at("/people/jo", monkeypatch)
    native = [str(Path(path).absolute()) if path.startswith("/") else path for path in paths]
    config = validated({"data": dict(zip(("source", "val_source"), native, strict=True))})
    data = ShortNames([config]).config(config).data
    assert [Path(data.source), Path(data.val_source)] == list(map(Path, shown))
    assert data.val_source.startswith("./") == shown[1].startswith("./")


def test_a_message_loses_every_folder_and_nothing_else(monkeypatch):
    home, run = live_at("/people/Jo Doe", monkeypatch), Path("/my runs/a-1").absolute()
    names = ShortNames([], [run])
    message = rf"{run}, {run / 'x'}, {home / '.cache/y'}, '/srv/jo/z' and C:\Users\jo\w."
    assert names.text(message) == "a-1, x, y, 'z' and w."
    harmless = "3/4 of hf:owner/model and/or https://example.org/a/b, read with / or </s>"
    assert names.text(harmless) == harmless
