import pytest

from engine.sweeps import run


@pytest.fixture(autouse=True)
def _one_core(monkeypatch):
    monkeypatch.setattr(run, "ALL_THREADS", 1)
