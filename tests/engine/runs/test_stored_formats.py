"""Runs as each release wrote them. If these fail, people's runs break: raise the format, and migrate.

Each was stopped at step 25 of 40, and expected.json holds what that release gave for it. Apart from mlp and
gpt, they are on data that the releases read differently.
"""

import json
import shutil
from pathlib import Path

import pytest

from engine.config.migration import FORMAT_VERSION
from engine.data import sources
from engine.runs import checkpoint
from engine.runs.folder import RunFolder
from engine.runs.history import RunHistory
from tests.helpers import assert_same_run, command, tiny, train

STORED = sorted(file.parent for file in Path(__file__).parent.glob("format-*/*/config.toml"))


def format_of(run):
    """The folders are called format-3, format-3-files and so on."""
    return int(run.parent.name.split("-")[1])


def test_there_are_runs_of_every_format():
    assert set(map(format_of, STORED)) == set(range(1, FORMAT_VERSION + 1))


@pytest.fixture(params=STORED, ids=lambda run: f"{run.parent.name}/{run.name}")
def stored(request):
    folder = shutil.copytree(request.param.parent, Path(request.param.parent.name))  # with the data
    return folder / request.param.name, json.loads((folder / "expected.json").read_text())[request.param.name]


def test_a_stored_run_opens_samples_and_scores_the_same(stored):
    run, expected = stored
    history = RunHistory(RunFolder.open(run))
    assert (history.status.format, history.step) == (format_of(run), 25)
    assert history.scores()[-1][0] == 20
    assert history.marks() == [tuple(mark) for mark in expected.get("marks", [])]

    greedy = ("-n", 1, "--prompt", expected.get("prompt", ""), "--temperature", 0, "--max-tokens", 8)
    assert command("sample", run, *greedy, "--checkpoint", "latest").out == expected["greedy"] + "\n"
    scored = command("eval", run, "--checkpoint", "latest", "--json").json
    assert scored["loss"] == pytest.approx(expected["val_loss"], abs=1e-4)


@pytest.mark.parametrize("how", ["resume", "fork", "run"])
def test_a_stored_run_ends_as_it_would_have(stored, how):
    run, expected = stored
    result = command(how, run / "config.toml" if how == "run" else run, "--json").json
    assert (result["status"], result["step"]) == ("finished", 40)
    assert result["val_loss"] == pytest.approx(expected["final_val_loss"], abs=2e-3)

    # It is now of today's format, and still means the same.
    again = command("run", Path(result["run_dir"], "config.toml"), "--json").json
    scored = command("eval", result["run_dir"], "--checkpoint", "latest", "--json").json
    assert again["val_loss"] == pytest.approx(expected["final_val_loss"], abs=2e-3)
    assert scored["loss"] == result["val_loss"]


def on_another_python(monkeypatch):
    text = sources._python_docs()
    monkeypatch.setattr(sources, "_python_docs", lambda: f"New in this version: ☃\n{text}")


def test_a_run_on_the_python_docs_resumes_on_another_python(monkeypatch):
    config = tiny(values={"data.source": "python-docs", "data.kind": "text"})
    whole, run = train(config), train(config, until=5)
    on_another_python(monkeypatch)
    assert command("resume", run.path).status == 0
    assert_same_run(run, whole)


def test_so_does_one_of_format_1_which_kept_no_copy(monkeypatch):
    run = train(tiny(values={"data.source": "python-docs", "data.kind": "text"}), until=5)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", 1)
        for path in run.path.glob("*.safetensors"):
            checkpoint.copy_checkpoint(
                path, path, lambda h: h.model_copy(update={"manifest": type(h.manifest)()})
            )
    on_another_python(monkeypatch)
    result = command("resume", run.path, "--json").json
    assert result["status"] == "finished" and "this Python's" in result["notes"][0]
    assert command("eval", run.path, "--json").json["loss"] == result["val_loss"]
