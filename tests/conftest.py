"""What every test gets: a working folder and a cache of its own."""

from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.helpers")


@pytest.fixture(autouse=True)
def _private_folders(
    tmp_path: Path, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NPLM_TUI_CACHE", str(tmp_path_factory.mktemp("cache")))
