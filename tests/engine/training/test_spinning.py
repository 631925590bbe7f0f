import sys
import threading
from pathlib import Path
from unittest.mock import Mock

import pytest

from engine.training import spinning


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says how long threads wait")
def test_an_idle_team_is_held_from_the_first_crowded_look_until_it_has_been_calm(monkeypatch):
    teams, held = [], []

    def looks():
        for is_crowded in [False, True, False, True, *[False] * 6, True]:
            held.append(threading.current_thread() in teams)
            yield is_crowded

    openmp = Mock(GOMP_parallel=lambda *_: teams.append(threading.current_thread()))
    monkeypatch.setattr(spinning, "_looks", looks)
    spinning._watch(openmp)
    assert held == [False, False, *[True] * 7, False, False]
    assert len(teams) == 2 and not any(team.is_alive() for team in teams)


def test_waiting_is_summed_over_the_threads(monkeypatch):
    for thread, waited in (("7", 1_500_000_000), ("8", 500_000_000)):
        Path(thread).mkdir()
        Path(thread, "schedstat").write_text(f"9000000000 {waited} 12\n")
    monkeypatch.setattr(spinning, "THREADS", Path())
    assert spinning._seconds_waited() == 2.0
