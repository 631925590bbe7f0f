import os
from pathlib import Path

import pytest

from engine import spinning


@pytest.mark.parametrize(
    ("runnable", "given", "chosen"), [(1, None, "30000"), (2, None, "1000"), (1, "7", "7")]
)
def test_threads_spin_long_only_on_an_idle_machine(monkeypatch, runnable, given, chosen):
    Path("loadavg").write_text(f"1.52 1.70 1.71 {runnable}/125 12114\n")
    monkeypatch.setattr(spinning, "LOAD_FILE", Path("loadavg"))
    monkeypatch.setattr(os, "environ", {"GOMP_SPINCOUNT": given} if given else {})
    spinning.choose_spin_count()
    assert os.environ["GOMP_SPINCOUNT"] == chosen
