"""Runs that an earlier version wrote. If these fail, people's runs break: raise the format instead.

Each was stopped at step 25 of 40, and expected.json holds what that version gave for it.
"""

import json
import shutil
from pathlib import Path

import pytest

from engine.runs.folder import RunFolder
from engine.runs.history import RunHistory
from tests.helpers import command

STORED = Path(__file__).parent / "format-1"


@pytest.mark.parametrize("name", ["mlp", "gpt"])
def test_a_stored_run_opens_samples_and_resumes(name):
    run = shutil.copytree(STORED, Path("stored")) / name  # its data is at ../words.txt
    expected = json.loads((STORED / "expected.json").read_text())[name]

    history = RunHistory(RunFolder.open(run))
    assert (history.status.format, history.step, history.marks()) == (1, 25, [(15, "batch_size 12")])
    assert [step for step, _ in history.scores()] == [0, 10, 20]

    greedy = command("sample", run, "-n", 1, "--prompt", "st", "--temperature", 0, "--max-tokens", 8)
    assert greedy.out == expected["greedy"] + "\n"
    assert command("eval", run, "--json").json["loss"] == pytest.approx(expected["val_loss"], abs=1e-4)

    result = command("resume", run, "--json").json
    assert (result["status"], result["step"]) == ("finished", 40)
    assert result["val_loss"] == pytest.approx(expected["final_val_loss"], abs=2e-3)
