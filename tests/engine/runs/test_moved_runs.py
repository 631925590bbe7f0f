"""A writer keeps to its own folder, and a fork is whole or absent."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest
import safetensors.numpy

from engine.errors import UserError
from engine.events import RunMoved
from engine.experiment.opening import open_session
from engine.job import finish
from engine.runs.continuing import fork
from engine.runs.folder import RunFolder
from engine.runs.log import RunLog, live_status
from tests.helpers import assert_same_run, command, resume, tiny, train, write_words
from tests.systems.marks import moves_an_open_folder


def opened(until):
    session = finish(open_session(RunFolder.create(tiny(), Path("runs/a"))))
    finish(session.train(until))
    return closing(session)


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


@moves_an_open_folder
def test_a_run_that_is_moved_goes_on_there_and_leaves_its_old_name_alone():
    with opened(until=5) as session:
        Path("runs/a").rename("kept")
        other = resume(RunFolder.create(tiny(lr=0.5), Path("runs/a")))
        before = contents(other.path)
        assert RunMoved(Path("kept"), Path("runs/a")) in list(session.train())
    assert contents(other.path) == before
    assert_same_run(RunFolder(Path("kept")), train(tiny()))


@moves_an_open_folder
def test_a_move_in_the_middle_of_a_save_loses_nothing(monkeypatch):
    save = safetensors.numpy.save_file

    def move_and_save(*arguments):
        if Path("runs").exists():
            Path("runs").rename("kept")
        save(*arguments)

    with opened(until=5) as session, monkeypatch.context() as patch:
        patch.setattr(safetensors.numpy, "save_file", move_and_save)
        finish(session.train())
    assert not list(Path("kept/a").glob(".*partial"))
    assert_same_run(RunFolder(Path("kept/a")), train(tiny()))


@moves_an_open_folder
def test_the_steps_of_a_run_whose_folder_is_gone_are_rescued():
    with pytest.raises(UserError, match="Step 5 is saved in"), opened(until=5):
        shutil.rmtree("runs/a")  # which is also how a move to another disk ends
    assert [path.name for path in Path("runs").iterdir()] == ["a-rescued-1"]
    assert resume(RunFolder(Path("runs/a-rescued-1"))).status().metrics == train(tiny()).status().metrics


def test_the_list_of_runs_shows_a_training_run_as_it_is_now():
    with opened(until=15) as session:
        [row] = command("runs", "--json").json["runs"]
        assert (row["status"], row["step"]) == ("training", 15)
        assert row["val_loss"] == live_status(session.run).metrics["val_loss"] > 0


def test_a_fork_has_its_new_settings_from_its_first_moment():
    run = train(tiny(), until=5)
    copy = fork(run, "latest", values={"train.lr": 0.01})
    assert_same_run(resume(copy), resume(run, {"train.lr": 0.01}))


def test_a_fork_that_is_interrupted_is_absent(monkeypatch):
    def interrupt(*_):
        assert [row["run_dir"] for row in command("runs", "--json").json["runs"]] == [str(run.path)]
        raise KeyboardInterrupt

    run = train(tiny(), until=5)
    monkeypatch.setattr(RunLog, "rewind", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fork(run, "latest")
    assert list(Path("runs").iterdir()) == [run.path]


def test_a_config_that_was_edited_by_hand_does_not_change_what_was_trained():
    run = train(tiny())
    edited = run.config_file.read_text().replace("lr = 0.1 ", "lr = 0.7 ").replace("words.txt", "other.txt")
    run.config_file.write_text(edited)
    assert run.written_config().train.lr == 0.7
    assert run.config() == tiny()


@pytest.mark.parametrize("name", ["fork", "resume"])
def test_new_data_is_offered_a_new_model_or_this_one_trained_further(name):
    run = train(tiny())
    write_words("other.txt", seed=1)
    message = command(name, run.path, "--set", "data.source=other.txt").refusal
    assert "has changed" not in message
    fresh, further = (line.partition("nplm-tui ")[2].split() for line in message.splitlines()[1:])
    assert command(*further, "--json").json["val_loss"] < command(*fresh, "--json").json["val_loss"]
