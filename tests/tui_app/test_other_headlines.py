"""Charts, reports and tables follow a task's headline metric, and draw every series that it logs."""

from pathlib import Path

from engine.runs.history import RunHistory
from tests.engine.tasks.test_other_tasks import Distillation, Rewards, learning  # noqa: F401
from tests.helpers import command, train
from tui_app.charts.loss import loss_chart, loss_strip, overlay_chart


def test_a_run_that_is_judged_by_its_reward(learning):  # noqa: F811
    runs = [train(learning(Rewards, lr=lr)) for lr in (0.01, 0.001)]
    histories = [RunHistory(run) for run in runs]
    reward = f"{runs[0].status().metrics['val_reward']:.3f}"

    legend = loss_chart(histories[0], 100, 16, previous=histories[1]).plain.splitlines()[0]
    assert f"val reward {reward}" in legend and "L loss" in legend and "–" not in legend
    assert f"val {reward}" in loss_strip(histories[0], 60, 4).plain
    assert "validation reward" in overlay_chart(histories, 80, 16).plain
    assert "training reward" in overlay_chart(histories, 80, 16, validation=False).plain

    listed = command("runs", runs[0].path.parent).out
    assert "val reward" in listed and reward in listed

    result = command("report", *(run.path for run in runs), "--to", "page.html", "--lr-seconds", "0")
    assert result.status == 0, result.err
    page = Path("page.html").read_text("utf-8")
    assert "<h3>Reward</h3>" in page and "<h3>Loss</h3>" in page
    assert f'<td class="number">{reward}</td>' in page and "validation loss" not in page


def test_a_further_series_is_drawn_beside_the_loss(learning):  # noqa: F811
    chart = loss_chart(RunHistory(train(learning(Distillation))), 100, 16).plain
    legend, *rows = chart.splitlines()
    assert "K kl" in legend and any("K" in row for row in rows)
