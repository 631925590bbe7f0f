"""Charts of any floats at any size. Run as a child process, since a fault in plotext aborts."""

import tempfile
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from engine.events import LrCurve, OverfitReport
from engine.pictures import Box, Heatmap, Histogram
from tests.tui_app.stored import stored_run
from tui_app.charts.diagram import diagram_lines
from tui_app.charts.heatmap import Look, heatmap_lines, reading, scale
from tui_app.charts.inside import histogram_rows, scatter_chart, updates_chart
from tui_app.charts.loss import loss_chart, loss_strip, overlay_chart, score_chart
from tui_app.charts.probes import lr_chart, overfit_chart

numbers = st.floats() | st.floats(0, 5)
steps = st.integers(0, 80)


@settings(
    max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(
    points=st.lists(st.tuples(st.text(max_size=3), numbers, numbers), max_size=40),
    level=st.floats(allow_nan=False, allow_infinity=False),
    width=st.integers(0, 200),
    height=st.integers(0, 60),
    log=st.booleans(),
    window=st.none() | st.tuples(steps, steps),
    cursor=st.none() | steps,
)
def charts_fill_their_size(points, level, width, height, log, window, cursor):
    labels, xs, ys = (tuple(point[part] for point in points) for part in range(3))
    with tempfile.TemporaryDirectory() as folder:
        history = stored_run(
            Path(folder), xs, enumerate(ys), baselines={"uniform": level}, diverged_at=cursor
        )
        charts = [
            loss_chart(history, width, height, log=log, window=window, cursor=cursor),
            score_chart(history, "val_loss", width, height),
            overlay_chart([history, None], width, height, validation=log),
            lr_chart(LrCurve(xs, ys, True, level), width, height),
            overfit_chart(OverfitReport(ys, level), width, height),
            scatter_chart(points, "title", width, height),
            loss_strip(history, width, height),
            updates_chart({"a": list(enumerate(ys))}, len(ys), width, height),
            overlay_chart([history, None], width, height, unit="seconds" if log else "tokens"),
        ]
    for chart in charts:
        assert [cell_len(line) for line in chart.plain.split("\n")] == ([width] * height or [0]), chart.plain
    boxes = [Box(label, (1 + len(label),), len(label), "") for label in ("x", *labels)]
    assert all(line.cell_len == width for line in diagram_lines(boxes, width, height))
    if points:
        assert len(histogram_rows(Histogram(xs, tuple(map(len, labels)), 0, 0), width, height)) == height
        with np.errstate(over="ignore"):
            heatmap = Heatmap("", labels, labels, np.float32([ys] * len(ys)).tobytes(), log)
        for look in (Look(), Look(has_colour=False)):
            lines = heatmap_lines(heatmap, width, height, look, (cursor or 0, cursor or 0))
            assert len(lines) <= max(2, height) and all(line.cell_len == width for line in lines)
            assert scale(heatmap, look) and reading(heatmap, (0, 0))


if __name__ == "__main__":
    charts_fill_their_size()
