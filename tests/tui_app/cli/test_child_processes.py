"""No process of ours imports from the working folder, which may have come from anyone."""

import os
import sys
from pathlib import Path

import pytest

import nplm_tui
from tests.engine.models.own import CONVOLUTION, USE_IT, preset, write_model
from tests.helpers import child, command, outcome

RAN = Path("it-ran")
LESSON = 'extends = "bigram"\n[lesson]\ntitle = "t"\nquestion = "q"\ntext = "x"\nlook_for = "y"\n'
# This is how torch.compile starts its helpers.
STARTS_PYTHON = (
    "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'import signal'], check=True)\n"
)


@pytest.fixture(autouse=True)
def _strangers_folder(monkeypatch):
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    for name in ("signal", "typer"):
        Path(f"{name}.py").write_text(f"open({str(RAN.resolve())!r}, 'w').close()\n")


@pytest.mark.parametrize("start", [["bin/command.py"], ["-m", "tui_app"]])
def test_the_workers_of_check_import_nothing_from_among_the_lessons(start):
    Path("bin").mkdir()
    script = "from tui_app.cli.main import main\nif __name__ == '__main__':\n    main()\n"
    Path("bin/command.py").write_text(script)  # as pip installs it
    Path("01-lesson.toml").write_text(LESSON)
    with child("check", ".", "--seeds", 2, program=(sys.executable, *start)) as process:
        result = outcome(process, patience=180)
    assert not RAN.exists() and result.status == 0, result


def test_nor_does_a_process_that_a_library_starts():
    write_model(code=STARTS_PYTHON + CONVOLUTION)
    assert command("run", preset(steps=2), *USE_IT).status == 0
    assert nplm_tui.train(preset(steps=2), {"model.type": "mine.py:Net"})
    assert not RAN.exists() and "PYTHONSAFEPATH" not in os.environ


def test_the_workers_of_check_see_no_gpu():
    """A CUDA context in each of them would fill it."""
    write_model(code="import os\nassert os.environ['CUDA_VISIBLE_DEVICES'] == '-1'\n" + CONVOLUTION)
    lesson = LESSON.replace("bigram", preset(steps=2)) + '[model]\ntype = "mine.py:Net"\n'
    Path("01-lesson.toml").write_text(lesson)
    assert command("check", ".", "--seeds", 2, "--trust-code", "--json").json["failures"] == 0
