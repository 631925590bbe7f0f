"""A chart that leaves a spike above its scale says how high the spike really was."""

from pathlib import Path

import pytest

from tests.tui_app.stored import stored_run
from tui_app.charts.loss import loss_chart
from tui_app.report import charts


@pytest.mark.parametrize(
    ("spike_at", "spike", "peak"), [(0, 24.0, 25.5), (0, 29.3, 29.3), (30_001, 70.0, 70.0)]
)
def test_the_peak_is_not_averaged_away(spike_at, spike, peak):
    losses = [2.2 + 8 / (1 + step / 50) for step in range(50_000)]
    losses[spike_at] = spike
    scores = [(0, 25.5), (25_000, 2.3), (50_000, 2.25)]
    history = stored_run(Path("run"), losses, scores, baselines={"uniform": 3.3, "bigram": 2.45})
    assert f"▲ up to {peak}" in loss_chart(history, 100, 20).plain
    assert f"up to {peak}" in charts.loss_chart(history)
