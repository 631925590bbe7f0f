"""A folder that is renamed or copied whole keeps working, and so does a run that moves alone."""

import re
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from engine.config.fields import PATH_KEYS
from engine.config.files import load_config
from engine.config.places import candidate_paths, relative_to
from engine.experiment.opening import open_session
from engine.fit import race
from engine.fit.record import FitRecord, open_fit
from engine.job import finish
from engine.runs.folder import RunFolder
from engine.runs.lock import RunLock
from tests.engine.test_hub import saved
from tests.helpers import assert_same_run, command, resume, tiny, train, write_preset, write_words


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Works in a project folder, and returns a function that moves there after renaming or copying it."""
    (tmp_path / "old").mkdir()
    monkeypatch.chdir(tmp_path / "old")

    def move(how=shutil.move, *, as_format_3=False):
        monkeypatch.chdir(tmp_path)
        for file in Path("old").rglob("config.toml") if as_format_3 else ():
            file.write_text(re.sub(r"(?m)^folder = .*\n", "", file.read_text("utf-8")), "utf-8")
        for file in Path("old").rglob("base-*") if as_format_3 else ():
            file.unlink()
        Path("deeper").mkdir()
        how("old", "deeper/new")
        monkeypatch.chdir("deeper/new")

    return move


def copy_and_spoil_the_original(old, new):
    shutil.copytree(old, new)
    for file in Path(old).rglob("*.txt"):
        write_words(file, seed=9)


def place(name):
    return str(Path(name).resolve())


def with_every_kind_of_data_path():
    Path("notes").mkdir()
    write_words("notes/a.txt")
    return tiny(
        values={
            "data.source": place("notes/*.txt"),
            "data.val_source": str(write_words("val.txt", 30, 1)),
            "data.test_source": str(write_words("test.txt", 30, 2)),
        }
    )


def with_adapters_on(base):
    return tiny("gpt", {"finetune.base": place(base), "finetune.lora_rank": 2})


def with_a_hub_folder():
    saved("gpt2")
    return with_adapters_on("model")


def with_a_users_model():
    assert command("new-model", "net.py").status == 0
    command("run", "mlp", "--set", "model.type=net.py", "--set", "train.steps=1")  # which is consent
    return tiny("bigram", {"model.type": place("net.py") + ":Net"})


EXPERIMENTS = {
    "data": with_every_kind_of_data_path,
    "adapters on a run": lambda: with_adapters_on(train(tiny("gpt")).path),
    "adapters on a hub folder": with_a_hub_folder,
    "a user's model": with_a_users_model,
}
MOVES = {
    "renamed": {},
    "copied": {"how": copy_and_spoil_the_original},
    "renamed, of format 3": {"as_format_3": True},
}


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_runs_go_on_in_a_project_that_has_moved(project, experiment, move):
    config = EXPERIMENTS[experiment]()
    whole, stopped, queued = train(config), train(config, until=7), RunFolder.create(config, Path("q/a"))
    assert command("fork", stopped.path, "--out", "fork", "--set", "train.steps=7").status == 0
    project(**MOVES[move])
    for run in (stopped, queued, RunFolder(Path("fork"))):
        config = run.config()
        assert not any("old" in Path(config.get(key) or "").parts for key in PATH_KEYS)
    assert command("eval", "fork").status == 0
    assert_same_run(resume(stopped), whole)
    assert_same_run(resume(queued), whole)
    again = command("run", whole.config_file, "--json").json
    assert again["val_loss"] == whole.status().metrics["val_loss"]


def test_saved_settings_move_with_their_folder(project):
    write_preset(relative_to(tiny(values={"data.source": str(write_words("names"))}), Path()), "saved.toml")
    project()
    assert load_config("saved.toml").data.source == place("names")


def test_data_outside_the_project_stays_where_it_is(project):
    config = tiny(values={"data.source": str(write_words("../outside.txt"))})
    whole, run = train(config), train(config, until=7)
    project()
    assert_same_run(resume(run), whole)


def test_a_run_that_is_put_into_another_project_keeps_to_its_own_data():
    whole, run = train(tiny()), train(tiny(), until=7)
    Path("other/runs").mkdir(parents=True)
    write_words("other/words.txt", seed=5)
    assert_same_run(resume(RunFolder(run.path.rename("other/runs/a"))), whole)


def test_a_queued_run_never_takes_other_data_for_its_own():
    Path("data").mkdir()
    run = RunFolder.create(tiny(values={"data.source": str(write_words("data/words.txt"))}), Path("runs/a"))
    shutil.rmtree("data")
    assert str(Path("data/words.txt")) in command("resume", run.path).refusal


def test_a_project_may_be_renamed_while_a_run_trains(project):
    run = train(tiny(), until=5)
    with closing(finish(open_session(run))) as session:
        project()
        session.adjust({"train.lr": 0.05})
        session.adjust({"train.lr": 0.02})
    assert command("resume", run.path).status == 0


def test_a_path_from_another_system_is_found_beside_the_run():
    words = write_words()
    assert candidate_paths(r"C:\me\project\words.txt", r"C:\me\project\runs\a", Path("runs/a")) == [
        str(words)
    ]


def stopped_fit():
    run = open_fit({"data.source": str(write_words())}, 0.2, Path("fit"), lambda options: options[0])
    with RunLock(run) as run_lock, closing(race.fit(run_lock)) as job:
        next(event for event in job if len(getattr(event, "candidates", ())) > 1)
    assert run.unfinished_fit_file.exists()
    return run


@pytest.mark.parametrize("move", MOVES)
def test_a_stopped_fit_goes_on_in_a_project_that_has_moved(project, move):
    run = stopped_fit()
    project(**MOVES[move])
    assert command("resume", run.path).status == 0
    assert {each.error for each in FitRecord.read(run).candidates} == {None}
    assert command("eval", run.path).status == 0


def test_a_stopped_fit_is_told_where_its_data_has_gone():
    run = stopped_fit()
    Path("words.txt").rename("moved.txt")
    write_words("other.txt", seed=1)
    assert "--set data.source=PATH" in command("resume", run.path).refusal
    assert "not the data" in command("resume", run.path, "--set", "data.source=other.txt").refusal
    assert command("resume", run.path, "--set", "data.source=moved.txt").status == 0
    assert command("eval", run.path).status == 0


def test_a_sweep_is_not_trained_again_in_a_project_that_has_moved(project):
    write_words()
    sweep = (
        "sweep",
        "mlp",
        "--set",
        "data.source=words.txt",
        "--set",
        "train.steps=5",
        "--vary",
        "train.lr=0.1,0.2",
    )
    assert command(*sweep).status == 0
    runs = sorted(Path().rglob("latest.safetensors"))
    project()
    assert command(*sweep).status == 0
    assert sorted(Path().rglob("latest.safetensors")) == runs


def older_run(until):
    config = tiny(values={"data.read_as_format": 3})
    return train(config, until) if until else RunFolder.create(config, Path("queued"))


@pytest.mark.parametrize("how, until", [("resume", 0), ("resume", 7), ("fork", 7)])
def test_older_rules_of_reading_stay_with_a_run_whose_data_has_moved(how, until):
    run = older_run(until)
    Path("words.txt").rename("moved.txt")
    result = command(how, run.path, "--set", "data.source=moved.txt", "--json").json
    run = RunFolder(Path(result["run_dir"]))
    assert run.config().data.read_as_format == run.written_config().data.read_as_format == 3


def test_older_rules_of_reading_are_not_inherited_by_other_data():
    file = older_run(0).config_file
    write_words("other.txt")
    Path("same.toml").write_text('extends = "queued/config.toml"\nseed = 2')
    Path("other.toml").write_text('extends = "queued/config.toml"\ndata.source = "other.txt"')
    assert load_config(str(file), ["data.source=words.txt"]).data.read_as_format == 3
    assert load_config("same.toml").data.read_as_format == 3
    assert load_config(str(file), ["data.source=other.txt"]).data.read_as_format is None
    assert load_config("other.toml").data.read_as_format is None
    assert load_config(str(file)).with_values({"data.source": place("other.txt")}).data.read_as_format is None
