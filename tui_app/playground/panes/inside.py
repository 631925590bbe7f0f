"""Looks inside the model, which follow it as it trains."""

import math
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from engine.events import Inside, LayerHealth, NearestWords
from engine.service.commands import Inspect, Neighbours
from engine.training.schedules import lr_share
from tui_app.charts.inside import bar, heatmap_chart, histogram_chart, scatter_chart, shade_key
from tui_app.charts.palette import BAD, GOOD, MUTED, TRAIN, VALIDATION
from tui_app.playground.dialogs import Question
from tui_app.playground.panes.pane import Pane
from tui_app.playground.widgets.chooser import move_keys
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import KEY, Lines, beside, centred, hanging, split, spread, table, wrap
from tui_app.text import one_line, token_label

VIEWS = ("embeddings", "activations", "gradients", "heatmaps")
HISTOGRAM_WIDTH, HISTOGRAM_HEIGHT = 36, 8  # the least that reads well
SMALL_UPDATE, LARGE_UPDATE = 1e-4, 1e-1


class InsidePane(Pane):
    ID, LABEL, KEY = "inside", "Inside", "i"
    ABOUT = "Embeddings, activations, gradients, and the bigram table or attention."
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "view(-1)", "view", key_display="←→", tooltip=", ".join(VIEWS).capitalize()),
        Binding("right", "view(1)", show=False),
        Binding("v", "next_heatmap", "next map", tooltip="The next heatmap"),
        Binding("slash", "ask_word", "nearest", key_display="/", tooltip="A token's nearest neighbours"),
        Binding("enter", "ask_text", "your text", tooltip="Show attention for a text of yours"),
        *move_keys("scroll"),
    ]

    view = VIEWS[0]
    heatmap = 0
    text = ""
    word = ""

    def compose(self) -> ComposeResult:
        self.scrolled = self.picture = Drawing(self._paint_picture)
        yield Drawing(self._paint_views, classes="fit")
        yield self.picture
        yield Drawing(self._paint_neighbours, classes="fit")

    def begin(self) -> None:
        lesson = self.workspace.experiment.lesson
        self.view = lesson.view if lesson and lesson.view else VIEWS[0]
        self.text = self.word = ""

    def tick(self) -> bool:
        if self.workspace.history:
            self.requests.keep_fresh(Inspect(self.text), self.workspace.step)
            if self.word and self.view == "embeddings":
                self.requests.keep_fresh(Neighbours(self.word), self.workspace.step)
        return False

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "ask_word":
            return self.view == "embeddings"
        inside = self.requests.latest(Inside)
        has_attention = self.view == "heatmaps" and inside is not None and inside.shows_attention
        return has_attention or action not in ("next_heatmap", "ask_text")

    def action_view(self, direction: int) -> None:
        self.view, self.picture.top = VIEWS[(VIEWS.index(self.view) + direction) % len(VIEWS)], 0

    def action_next_heatmap(self) -> None:
        self.heatmap += 1

    def action_ask_text(self) -> None:
        def use(text: str) -> None:
            self.text = text

        self.app.push_screen(Question("Show attention for which text?", self.text, use))

    def action_ask_word(self) -> None:
        def use(word: str) -> None:
            self.word = word

        self.app.push_screen(Question("Find the neighbours of which word or letter?", self.word, use))

    def _paint_neighbours(self, width: int, _: int) -> Lines:
        if not self.word or self.view != "embeddings":
            return []
        if (nearest := self.requests.latest(NearestWords)) is None:
            failure = self.requests.failure(Neighbours)
            return wrap(failure.message, width, BAD) if failure else []
        found = (Text.assemble(token_label(w), (f" {cosine:.2f}", MUTED)) for w, cosine in nearest.neighbours)
        return hanging(
            Text(f"nearest to {token_label(nearest.word)}  ", "bold"), Text("  ").join(found), width
        )[:2]

    def _paint_views(self, width: int, _: int) -> Lines:
        names = (Text(f"[{v}]", KEY) if v == self.view else Text(f" {v} ", MUTED) for v in VIEWS)
        inside = self.requests.latest(Inside)
        return [
            spread(Text(" ").join(names), Text(f"at step {inside.step:,}" if inside else "", MUTED), width)
        ]

    def _paint_picture(self, width: int, height: int) -> Lines:
        inside = self.requests.latest(Inside)
        if inside is None:
            return self.waiting(Inspect, "Press `space` to train, and watch the model change.", width, height)
        if self.view == "embeddings" and inside.embeddings:
            title = "the two widest directions (PCA)" if inside.projected else "each token's two numbers"
            return split(scatter_chart(inside.embeddings, title, width, height))
        if self.view == "activations" and inside.histograms:
            return _histograms(inside, width, height)
        if self.view == "gradients" and inside.layers:
            run = self.workspace.history or self.workspace
            return _layers(inside, lr_share(run.config.at(inside.step).train, inside.step), width)
        if self.view == "heatmaps" and inside.heatmaps:
            index = self.heatmap % len(inside.heatmaps)
            heatmap = inside.heatmaps[index]
            count = f" ({index + 1}/{len(inside.heatmaps)})" if len(inside.heatmaps) > 1 else ""
            heading = spread(Text(one_line(heatmap.title) + count, "bold"), shade_key(), width)
            return [heading, *split(heatmap_chart(heatmap, width))]
        return centred(f"This model has no {self.view} to show. `←` and `→` change the view.", width, height)


def _histograms(inside: Inside, width: int, height: int) -> Lines:
    charts = inside.histograms
    across = max(1, min(len(charts), (width + 3) // (HISTOGRAM_WIDTH + 3)))
    each_width = (width + 3) // across - 3
    each_height = max(HISTOGRAM_HEIGHT, min(20, height // math.ceil(len(charts) / across)))
    lines: Lines = []
    for first in range(0, len(charts), across):
        row: Lines = []
        for chart in reversed(charts[first : first + across]):
            row = beside(split(histogram_chart(chart, each_width, each_height)), each_width + 3, row)
        lines += row
    return lines


def _layers(inside: Inside, share_of_lr: float, width: int) -> Lines:
    rows = [_layer_row(layer, share_of_lr, max(4, min(24, (width - 62) // 2))) for layer in inside.layers]
    note = "Bars are logarithmic. An update of about 1e-3 of the weights is healthy."
    if share_of_lr < 0.5:
        note += f" Here the schedule scales it by {share_of_lr:.2g}."
    heading = ("layer", "gradient", "", "update/weights", "", "")
    return table(heading, rows, "<><><<", width) + wrap(note, width, MUTED)


def _layer_row(layer: LayerHealth, share_of_lr: float, bar_width: int) -> tuple[str | Text, ...]:
    def log_bar(value: float, style: str) -> Text:
        return Text(bar(1 + math.log10(value) / 7 if value > 0 else 0, bar_width), style)

    ratio, (word, style) = layer.update_ratio, pace(layer, share_of_lr)
    gradient = (f"{layer.gradient_rms:.1e}", log_bar(layer.gradient_rms, TRAIN))
    update = ("", "") if math.isinf(ratio) else (f"{ratio:.1e}", log_bar(ratio, style))
    return (one_line(layer.name), *gradient, *update, Text(word, style))


def pace(layer: LayerHealth, share_of_lr: float) -> tuple[str, str]:
    """A word for the size of a layer's update, and its style. What the schedule slows down is not slow."""
    if math.isinf(layer.update_ratio):
        return "all zero", MUTED
    if not layer.gradient_rms:  # as behind a layer that is all zero
        return "no signal", MUTED
    if layer.update_ratio < SMALL_UPDATE * share_of_lr:
        return "slow", VALIDATION
    return ("", GOOD) if layer.update_ratio <= LARGE_UPDATE else ("fast", BAD)
