"""The Train pane: the training curve, a verdict on it, and samples from each stage of training."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from engine.events import Scored
from engine.runs.history import RunHistory
from engine.service.commands import ScoreTest
from tui_app.charts.canvas import BAD, MUTED
from tui_app.charts.loss import SMOOTHING, horizon, loss_chart, score_chart
from tui_app.playground.panes.pane import Pane
from tui_app.playground.views.preview import Preview
from tui_app.playground.views.tables import timeline_lines, verdict_lines
from tui_app.playground.widgets.chooser import move_keys
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import Lines, beside, centred, split, wrap
from tui_app.text import figure

SMOOTHINGS = (SMOOTHING, 9, 27, 1)  # The key v cycles through these numbers of points to average.
CURSOR_STOPS = 40  # The cursor crosses the chart in this many key presses.
SECOND_METRICS = ("val_accuracy", "val_pearson")  # The first that a run has gets a chart beside the main one.


class TrainPane(Pane):
    ID, LABEL, KEY = "train", "Train", "t"
    ABOUT = "The loss curve, a verdict on it, and samples. Before training, the model as a diagram."
    PLACE = "curve"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "cursor(-1)", "cursor", key_display="←→", tooltip="Read the values at a step"),
        Binding("right", "cursor(1)", show=False),
        Binding("up", "zoom(1)", "zoom", key_display="↑↓", tooltip="Zoom in and out around the cursor"),
        Binding("down", "zoom(-1)", show=False),
        Binding("g", "log", "log", tooltip="Logarithmic loss scale, with the first steps in view"),
        Binding("v", "smooth", "smooth", tooltip="More smoothing, then none"),
        Binding("escape", "reset", "whole curve", show=False),
        *move_keys("scroll"),  # Before there is a curve, these scroll the diagram.
    ]

    log_scale = False
    smoothing = SMOOTHINGS[0]
    zoom = 0  # Each level halves the number of steps in view.
    cursor: int | None = None  # the training step that the chart's cursor is on

    def compose(self) -> ComposeResult:
        self.preview = Preview(self.workspace)
        self.scrolled = Drawing(self._paint_chart, depends=self._inputs)
        yield self.scrolled
        yield Drawing(self._paint_below_chart, classes="fit")

    def tick(self) -> bool:
        self.preview.keep_fresh()
        return False

    def _inputs(self) -> object:  # The chart is repainted only when this value changes.
        history = self.workspace.history
        view = self.log_scale, self.smoothing, self.zoom, self.cursor
        if history is None:
            return self.preview.inputs, self.shares_screen
        previous = self.workspace.previous
        run = history, history.step, history.status, history.config, len(history.entries)
        return run, view, previous and previous.status

    def reset(self) -> None:
        self.action_reset()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if self.workspace.history is None or action == "move":
            return self.workspace.history is None and action == "move"
        return action != "reset" or bool(self.zoom) or self.cursor is not None

    def action_reset(self) -> None:
        self.zoom, self.cursor = 0, None

    def action_log(self) -> None:
        self.log_scale = not self.log_scale

    def action_smooth(self) -> None:
        self.smoothing = SMOOTHINGS[(SMOOTHINGS.index(self.smoothing) + 1) % len(SMOOTHINGS)]
        self.workspace.notify(
            f"Averaging {self.smoothing} points." if self.smoothing > 1 else "No smoothing."
        )

    def action_zoom(self, levels: int) -> None:
        self.zoom = max(0, min(self.zoom + levels, (self.workspace.step // 10).bit_length()))

    def action_cursor(self, direction: int) -> None:
        if history := self.workspace.history:
            start, end = self._zoomed_range(history) or (0, horizon(history))
            here = history.step if self.cursor is None else min(self.cursor, history.step)
            step = here + direction * max(1, (end - start) // CURSOR_STOPS)
            self.cursor = max(0, step) if step <= history.step else None

    def _zoomed_range(self, history: RunHistory) -> tuple[int, int] | None:
        if not self.zoom:
            return None
        span = max(5, history.step >> self.zoom)
        middle = history.step if self.cursor is None else self.cursor
        start = max(0, min(middle - span // 2, history.step - span))
        return start, start + span

    def _paint_chart(self, width: int, height: int) -> Lines:
        history = self.workspace.history
        if history is None:
            if self.workspace.training:
                return centred("Starting…", width, height)
            return self.preview.diagram_lines(width, height, with_examples=not self.shares_screen)
        others = (name for name in SECOND_METRICS if name != history.status.headline.key)
        metric = next((name for name in others if history.scores(name) and width >= 64), None)
        loss_width = width * 5 // 8 if metric else width
        chart = loss_chart(
            history,
            loss_width,
            height,
            previous=self.workspace.previous,
            log=self.log_scale,
            smoothing=self.smoothing,
            window=self._zoomed_range(history),
            cursor=None if self.cursor is None else min(self.cursor, history.step),
        )
        if metric is None:
            return split(chart)
        scores = score_chart(history, metric, width - loss_width - 1, height)
        return beside(split(chart), loss_width + 1, split(scores))

    def _paint_below_chart(self, width: int, _: int) -> Lines:
        history = self.workspace.history
        if history is None:
            return []
        is_tall = self.area.height >= 26
        gap = [Text()] if is_tall else []
        verdict = verdict_lines(history, width)
        verdict += [Text()] * (2 - len(verdict))  # A fixed height keeps the chart from jumping.
        samples = timeline_lines(history, width, self.area.height // 6 if is_tall else 1, self.cursor)
        if self.shares_screen and self.cursor is None:  # On the dashboard, samples have their own pane.
            samples = []
        return gap + verdict + self._test_lines(width) + (gap + samples if samples else [])

    def _test_lines(self, width: int) -> Lines:
        if failure := self.requests.failure(ScoreTest):
            return wrap(failure.message, width, BAD)
        if self.requests.running(ScoreTest):
            return [Text("Scoring the test split…", MUTED)]
        if (scored := self.requests.latest(Scored)) is None:
            return []
        figures = ", ".join(f"{name} {figure(value)}" for name, value in scored.metrics.items())
        times = "once" if scored.test_scores == 1 else f"{scored.test_scores} times"
        text = f" {figures} at step {scored.step:,}. Scored {times}."
        return wrap(Text.assemble((" test ", "bold reverse"), text), width)
