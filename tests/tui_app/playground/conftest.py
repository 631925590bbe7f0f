import pytest

from tui_app.playground import app


@pytest.fixture(autouse=True)
def _prompt_redraws(monkeypatch):
    """Tests wait for the screen, and have no training speed to protect."""
    monkeypatch.setattr(app, "TICK_SECONDS", 0.03)
    monkeypatch.setattr(app, "MAX_SECONDS_BETWEEN_DRAWS", 0.1)
