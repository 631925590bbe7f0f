"""Windows refuses to replace a file that a reader has open. Here that refusal is imitated."""

from pathlib import Path

import pytest

from engine import atomic
from engine.config import Config
from engine.runs.folder import RunFolder
from engine.runs.history import RunHistory
from engine.runs.status import RunStatus


@pytest.fixture
def refusals(monkeypatch):
    waiting, replace = [PermissionError(13, "Access is denied")] * 3, Path.replace

    def refusing(self, target):
        if waiting:
            raise waiting.pop()
        return replace(self, target)

    Path("status.json").write_text("old")
    monkeypatch.setattr(Path, "replace", refusing)


def test_a_save_waits_for_a_reader(refusals, monkeypatch):
    monkeypatch.setattr(atomic, "READER_WAIT_SECONDS", 60)
    atomic.write_text(Path("status.json"), "new")
    assert Path("status.json").read_text() == "new"


def test_it_gives_up_with_the_old_file_whole(refusals, monkeypatch):
    monkeypatch.setattr(atomic, "READER_WAIT_SECONDS", 0)
    with pytest.raises(PermissionError):
        atomic.write_text(Path("status.json"), "new")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("status.json", "old")]


@pytest.mark.parametrize("name", ["config.toml", "status.json"])
def test_a_reader_waits_for_a_file_that_is_being_replaced(name, monkeypatch):
    run = RunFolder.create(Config(), Path("run"))
    run.write_status(RunStatus(step=7))
    whole = (file := run.path / name).rename("whole")
    file.mkdir()  # which cannot be read either
    monkeypatch.setattr(atomic, "READ_RETRIES", 1)
    monkeypatch.setattr(atomic.time, "sleep", lambda _: (file.rmdir(), whole.rename(file)))
    assert RunHistory(run).status.step == 7
