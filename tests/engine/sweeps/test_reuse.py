"""A sweep trains only the runs that no earlier sweep of its kind has trained."""

from pathlib import Path

import pytest

from engine.runs.folder import RunFolder, find_runs
from engine.sweeps.members import SweepRecord
from tests.helpers import command, tiny, write_preset, write_words


def sweep(*options):
    if not Path("tiny.toml").exists():
        write_preset(tiny(lr=0.1, steps=4).with_values({"data.source": "words.txt"}))
    result = command("sweep", "tiny.toml", *options, "--json")
    assert result.status == 0, result.err
    return result.json


def checkpoints():
    return {run.path: run.checkpoint_file().stat().st_mtime_ns for run in find_runs()}


def losses(result):
    return [(row["label"], row["finished"], row["val_loss_mean"]) for row in result["rows"]]


@pytest.mark.parametrize(
    ("options", "new_runs"),
    [
        (["--vary", "train.lr=0.1,0.2,0.3", "--seeds", 2], 2),
        (["--vary", "train.lr=0.05,0.1,0.2", "--seeds", 2], 2),
        (["--vary", "train.lr=0.2,0.1", "--seeds", 2], 0),
        (["--vary", "train.lr=0.2", "--seeds", 1], 0),
        (["--vary", "train.lr=0.1,0.2", "--seeds", 3], 2),
        (["--vary", "model.hidden_size=8,16", "--vary", "train.lr=0.1,0.2"], 2),
        (["--seeds", 3], 1),
    ],
)
def test_a_changed_sweep_trains_only_what_is_new_and_gives_the_rows_of_a_fresh_one(options, new_runs):
    first = sweep("--vary", "train.lr=0.1,0.2", "--seeds", 2)
    before = checkpoints()
    second = sweep(*options)
    after = checkpoints()
    assert second["sweep_dir"] == first["sweep_dir"]
    assert before.items() <= after.items() and len(after) == len(before) + new_runs
    assert sweep(*options) == second and checkpoints() == after
    assert losses(second) == losses(sweep(*options, "--out", "fresh"))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("train.epochs=1", "train.epochs=2,1"),  # a run replaces this setting by its steps
        ("model.type=mlp", "model.type=gru,mlp"),
        ("data.source=words.txt", "data.source=other/words.txt,words.txt"),
    ],
)
def test_a_run_is_never_taken_for_another_variants(first, second):
    Path("other").mkdir()
    write_words("other/words.txt", seed=1)
    [old] = sweep("--vary", first)["rows"]
    new, reused = sweep("--vary", second)["rows"]
    assert reused["run_dirs"] == old["run_dirs"] != new["run_dirs"]
    assert new["val_loss_mean"] != reused["val_loss_mean"] == old["val_loss_mean"]


@pytest.mark.parametrize(
    "options",
    [["--vary", "model.hidden_size=8,16"], ["--vary", "train.lr=0.1,0.2", "--set", "train.steps=5"]],
)
def test_another_question_gets_another_folder(options):
    assert sweep("--vary", "train.lr=0.1,0.2")["sweep_dir"] != sweep(*options)["sweep_dir"]


def test_the_record_holds_the_rows_of_the_latest_command():
    sweep("--vary", "train.lr=0.1,0.2")
    result = sweep("--vary", "train.lr=0.3,0.1")
    folder = Path(result["sweep_dir"])
    rows = SweepRecord.read(folder).rows
    assert [row.label for row in rows] == ["lr=0.3", "lr=0.1"]
    assert [RunFolder(folder / row.runs[0]).config().train.lr for row in rows] == [0.3, 0.1]


def test_a_sweep_with_no_record_goes_on_and_can_then_be_extended():
    """Release 0.2.0 wrote none."""
    folder = sweep("--vary", "train.lr=0.1,0.2")["sweep_dir"]
    before = checkpoints()
    Path(folder, "sweep.json").unlink()
    sweep("--vary", "train.lr=0.1,0.2")
    sweep("--vary", "train.lr=0.1,0.2,0.3")
    assert before.items() <= checkpoints().items() and len(checkpoints()) == 3


def test_a_renamed_project_keeps_its_runs(monkeypatch):
    project = Path("project").resolve()
    project.mkdir()
    monkeypatch.chdir(project)
    write_words()
    Path("tiny.toml").write_text('[data]\nsource = "words.txt"\n[train]\nsteps = 4\n')
    sweep("--vary", "train.lr=0.1,0.2")
    before = checkpoints()
    monkeypatch.chdir(project.parent)
    monkeypatch.chdir(project.rename("renamed"))
    assert [row["finished"] for row in sweep("--vary", "train.lr=0.1,0.2,0.3")["rows"]] == [1, 1, 1]
    assert before.items() <= checkpoints().items() and len(checkpoints()) == 3
