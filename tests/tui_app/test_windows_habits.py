"""Paths, quotes, signals and compilers as other systems have them, most of them imitated."""

import ntpath
import sys
from contextlib import nullcontext
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest

from engine.config.files import load_config
from engine.config.root import SETTINGS
from engine.errors import UserError, explain
from engine.runs.folder import RunFolder
from engine.text import shell_quoted
from tests.helpers import child, outcome, tiny, write_preset
from tests.systems.marks import ON_WINDOWS, windows_only
from tests.tui_app.playground.driving import in_event_loop, playing
from tui_app.leaving import resume_command
from tui_app.playground import files


@pytest.mark.parametrize("path", [r"C:\temp\names.txt", r"\\server\new\users.txt", "data\\", r"it's\b.txt"])
@pytest.mark.parametrize("key", ["data.source", "data.val_source", "finetune.base"])
def test_a_quoted_path_keeps_its_backslashes(key, path):
    assert SETTINGS[key].parse(f'"{path}"') == SETTINGS[key].parse(path) == path


@pytest.mark.parametrize("key", ["model.activation", "model.block_init", "model.bias"])
def test_only_an_empty_value_unsets_a_setting_with_choices(key):
    assert load_config("gpt-names", [f"{key}="]).get(key) is None
    with pytest.raises(UserError, match=f"{key} = 'none'"):
        load_config("gpt-names", [f"{key}=none"])


class DrivePath(PureWindowsPath):
    def is_dir(self):
        return not self.suffix

    def stat(self):
        return SimpleNamespace(st_size=1)


@in_event_loop
async def test_the_picker_follows_drives_and_backslashes(monkeypatch):
    drive = {".": [], "C:\\": ["temp"], r"C:\temp": ["names.txt", "other.txt"]}

    def scandir(folder):
        return nullcontext([SimpleNamespace(name=name) for name in drive[str(folder)]])

    monkeypatch.setattr(files, "os", SimpleNamespace(path=ntpath, pardir="..", scandir=scandir))
    monkeypatch.setattr(files, "Path", DrivePath)
    async with playing() as player:
        await player.press("f", *r"C:\te", "enter")
        picker = player.app.screen
        assert picker.field.value == "C:\\temp\\"
        for typed in (r"C:\temp\na", "C:/temp/na", r'"C:\temp\names.txt" '):
            assert [choice.name for choice in picker.matching(typed)] == ["names.txt"]
        await player.press("pagedown", "enter")
        assert picker.field.value == "C:\\"


@in_event_loop
async def test_the_picker_takes_a_path_that_was_dropped_on_the_terminal():
    Path("my notes").mkdir()
    Path("my notes/a b.txt").touch()
    async with playing() as player:
        await player.press("f")
        for typed in ("'my notes/a b.txt' ", r'"my notes\a b.txt"' if ON_WINDOWS else r"my\ notes/a\ b.txt "):
            assert [choice.name for choice in player.app.screen.matching(typed)] == ["a b.txt"]


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        (r"C:\runs\a-1", r"C:\runs\a-1"),
        ("Jo's", '"Jo\'s"'),
        ("a&b", '"a&b"'),
        ("a b\\", r'"a b\\"'),
        ("", '""'),
    ],
)
def test_a_word_is_quoted_as_windows_reads_it(word, quoted, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert shell_quoted(word) == quoted


@pytest.mark.parametrize(("platform", "quoted"), [("win32", '"my runs/a-1"'), ("linux", "'my runs/a-1'")])
def test_the_resume_hint_is_quoted_for_the_platform(platform, quoted, monkeypatch):
    monkeypatch.setattr(sys, "platform", platform)
    assert resume_command(Path("my runs/a-1")).endswith(f"resume {quoted}")


# Windows tells of a console's events by calling CtrlRoutine in a new thread, and then ends the process.
CLOSED_WHILE_TRAINING = """
import ctypes, os, threading, time
from tui_app.cli.main import main
def close():
    while not (os.path.exists("run/steps.f32") and os.path.getsize("run/steps.f32")):
        time.sleep(0.01)
    ctypes.windll.kernelbase.CtrlRoutine(2)
    os._exit(1)
threading.Thread(target=close, daemon=True).start()
main()
"""


@windows_only
def test_closing_the_window_saves():
    run, preset = RunFolder(Path("run")), write_preset(tiny(steps=10**8))
    with child(
        "run", preset, "--out", run.path, program=(sys.executable, "-c", CLOSED_WHILE_TRAINING)
    ) as process:
        assert "Saved." in outcome(process).err
    assert run.status().step > 0


@pytest.mark.parametrize(
    ("complaint", "cause"),
    [
        ("InvalidCxxCompiler: No working C++ compiler found in torch._inductor.config", "none was found"),
        ("InvalidCxxCompiler: Compiler: cl is not found.", "none was found"),
        ("RuntimeError: Compiler: clang-cl is not found.", "none was found"),
        ("Failed to find C compiler. Please specify via CC environment variable.", "none was found"),
        ("xcrun: error: invalid active developer path (/Library/Developer)", "none was found"),
        ("prefix.h:11:10: fatal error: 'omp.h' file not found", "header omp.h,"),
        (
            "a.h(3): fatal error C1083: Cannot open include file: 'algorithm': No such file",
            "header algorithm,",
        ),
        ("main.cpp:9:10: fatal error: Python.h: No such file or directory", "header Python.h,"),
        ("Cannot find a working triton installation.", "Triton"),
    ],
)
def test_a_missing_compiler_is_one_line(complaint, cause):
    message = explain(RuntimeError(f"backend='inductor' raised:\n{complaint}\n\nSet TORCH_LOGS for more"))
    assert cause in message and "train.compile=false" in message and "\n" not in message
