"""An epoch over more examples than can be shuffled."""

import numpy as np

from engine.tasks import batch_sampler
from engine.tasks.batch_sampler import BatchSampler


def test_it_still_sees_everything_once_and_in_a_new_order(monkeypatch):
    monkeypatch.setattr(batch_sampler, "MOST_SHUFFLED", 100)
    first, second = BatchSampler(3000, 1, "epochs").steps(range(750), 8).reshape(2, -1)
    assert sorted(first) == sorted(second) == list(range(3000))
    assert first.tolist() != second.tolist()


def test_a_batch_from_billions_is_spread_over_them():
    batch = BatchSampler(4 * 10**9, 1, "epochs").step(7_000_000, 512)
    assert np.histogram(batch, 4, (0, 4 * 10**9))[0].min() > 64
