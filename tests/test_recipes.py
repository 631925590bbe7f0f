"""The recipes in docs/architecture.md, followed word for word in a copy of the project."""

import itertools
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.helpers import child, outcome, tiny, write_preset

ROOT = Path(__file__).parent.parent
STEP = re.compile(r"(?:(Write|Add to|Change) `(\S+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
TRY_THE_PANE = """
from tests.tui_app.playground.driving import in_event_loop, playing

@in_event_loop
async def main():
    async with playing(size=(140, 40)) as player:
        await player.press("G")
        await player.sees("Weights", "to train.")
        await player.press("space")
        await player.sees("finished", "The largest weight is ")
        await player.press("ctrl+p", *"weights")
        await player.sees("Weights: The largest weight.")

main()
"""


@pytest.fixture(autouse=True)
def _copy_of_the_project():
    for folder in ("engine", "presets", "tui_app", "tests", "docs"):
        shutil.copytree(ROOT / folder, folder)
    shutil.copy(ROOT / "pyproject.toml", ".")


def python(*arguments):
    with child(*arguments, program=(sys.executable,), env={"PYTHONPATH": str(Path.cwd())}) as process:
        result = outcome(process, patience=300)
    assert result.status == 0, result.out + result.err
    return result.out


def follow(heading):
    """Returns what the recipe's commands printed."""
    recipe = Path("docs/architecture.md").read_text("utf-8").split(f"## {heading}\n")[1].split("\n## ")[0]
    printed = []
    for verb, path, language, block in STEP.findall(recipe):
        if language == "sh":
            printed += [python(*shlex.split(line.removeprefix("python "))) for line in block.splitlines()]
            continue
        text = "" if verb == "Write" else Path(path).read_text("utf-8")
        if verb == "Change":
            for above, line in itertools.pairwise(block.splitlines(keepends=True)):
                if line.startswith("+"):
                    assert text.count(above[1:]) == 1
                    text = text.replace(above[1:], above[1:] + line[1:])
        else:
            text += "\n\n" * bool(text) + block
        Path(path).write_text(text, "utf-8")
    return printed


def test_adding_a_model():
    sweep = ("-m", "tui_app", "sweep", write_preset(tiny()), "--vary", "seed=1", "--json")
    before = json.loads(python(*sweep))["sweep_dir"]
    _, tested, trained = follow("Add a model")
    assert json.loads(python(*sweep))["sweep_dir"] == before  # so an interrupted one goes on
    assert "`fade`" in Path("docs/settings.md").read_text("utf-8")
    assert int(re.search(r"(\d+) passed", tested)[1]) >= 12
    assert "finished at step 200" in trained


def test_adding_a_task():
    trained, swept, _ = follow("Add a task")
    assert "finished at step 200" in trained and "val_accuracy" in trained and "val_loss" not in trained
    assert "accuracy" in trained.splitlines()[2] and "loss" not in trained.splitlines()[2]  # the verdict
    best = next(line for line in swept.splitlines() if "best" in line)
    assert "0.01" in best and "accuracy" in swept
    assert "validation accuracy" in Path("hinge.html").read_text("utf-8").lower()


def test_adding_a_pane():
    follow("Add a pane")
    python("-c", TRY_THE_PANE)


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("class Settings(", "class Options(", "needs a class Settings"),
        ("le=1e9", "le=MOST", "name 'MOST' is not defined"),
        ("class Bigram(", "class Bigrams(", "has no such class"),
    ],
)
def test_a_mistake_in_a_model_file_is_named(right, wrong, words):
    path = Path("engine/models/bigram.py")
    path.write_text(path.read_text("utf-8").replace(right, wrong), "utf-8")
    with child("run", "bigram", env={"PYTHONPATH": str(Path.cwd())}) as process:
        assert words in outcome(process).refusal
