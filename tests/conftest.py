"""What every test gets: a working folder and a cache of its own."""

from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.helpers")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--simulated-device", action="store_true", help="Give the tests marked gpu one to use.")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("--simulated-device"):
        from tests.systems import simulated_device

        simulated_device.install()


@pytest.fixture(autouse=True)
def _private_folders(
    tmp_path: Path, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NPLM_TUI_CACHE", str(tmp_path_factory.mktemp("cache")))
