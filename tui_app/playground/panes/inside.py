"""The Inside pane: embeddings, activations, gradients, updates and heatmaps, all live during training."""

import math
from collections.abc import Sequence
from typing import ClassVar, get_args

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from engine.config.train import lr_share
from engine.events import NearestWords
from engine.pictures import Heatmap, Histogram, Inside, InsideView, LayerHealth, LayerOutput
from engine.runs.history import RunHistory
from engine.service.commands import Inspect, Neighbours
from tui_app.charts.canvas import BAD, GOOD, MUTED, REFERENCE, TRAIN, VALIDATION
from tui_app.charts.heatmap import heatmap_lines, moved, reading, scale
from tui_app.charts.inside import histogram_rows, scatter_chart, updates_chart
from tui_app.charts.loss import horizon, run_mark
from tui_app.playground.dialogs import InputDialog
from tui_app.playground.panes.pane import Pane
from tui_app.playground.views.preview import Preview
from tui_app.playground.widgets.chooser import CURSOR_KEYS, move_keys
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import (
    KEY,
    Lines,
    beside,
    centred,
    hanging,
    split,
    spread,
    with_keys,
    wrap,
)
from tui_app.text import one_line, token_label, unescaped

SMALL_UPDATE, LARGE_UPDATE = 1e-4, 1e-1  # A healthy update-to-weight ratio lies between these.
MUCH_SATURATION, MANY_DEAD = 0.3, 0.05  # Larger shares of saturated or dead units are shown in red.
MAX_PANEL_ROWS, PANEL_WIDTH = 12, 52
LAYERS_PER_PAGE = 6  # With more curves in one chart, they could not be told apart.
VIEWS: tuple[InsideView, ...] = get_args(InsideView)


def activation_lines(outputs: Sequence[LayerOutput], width: int, height: int) -> Lines:
    key = Text.assemble(
        ("█ ", TRAIN), ("its values  ", MUTED), ("█ ", REFERENCE), ("their gradients  ", MUTED)
    )
    if width >= 60:
        key.append("dead: flat for every example", MUTED)
    panels = [(_output_heading(each), [each.values, each.gradients]) for each in outputs]
    return [key, *_panels(panels, (TRAIN, REFERENCE), width, height - 1)]


def gradient_lines(layers: Sequence[LayerHealth], share_of_lr: float, width: int, height: int) -> Lines:
    note = "Each matrix's gradient, and update/weights for the next step: 1e-4 to 0.1 is healthy."
    if share_of_lr < 0.5:
        note += f" Here the schedule scales it by {share_of_lr:.2g}."
    notes = wrap(note, width, MUTED)
    panels = [(_health_heading(each, share_of_lr), [each.gradients]) for each in layers]
    return notes + _panels(panels, (REFERENCE,), width, height - len(notes))


def update_lines(history: RunHistory, page: int, width: int, height: int) -> Lines:
    """Chart the update-to-weight ratios of one page of layers."""
    everything = list(history.updates().items())
    pages = math.ceil(len(everything) / LAYERS_PER_PAGE)
    series = dict(everything[page % pages * LAYERS_PER_PAGE :][:LAYERS_PER_PAGE])
    names = [Text(f"{run_mark(n)[0]} {one_line(name)}", run_mark(n)[1]) for n, name in enumerate(series)]
    if pages > 1:
        names.append(with_keys(f"`↑↓` other layers ({page % pages + 1}/{pages})"))
    key = _wrapped_legend(names, width)
    return split(updates_chart(series, horizon(history), width, height - len(key))) + key


def pace(layer: LayerHealth, share_of_lr: float) -> tuple[str, str]:
    """Return a word and a style for the size of a layer's update. The schedule scales lr by `share_of_lr`."""
    if math.isinf(layer.update_ratio):
        return "all zero", MUTED
    if not layer.gradient_rms:  # This happens when a later layer's weights are all zero.
        return "no signal", MUTED
    if layer.update_ratio < SMALL_UPDATE * share_of_lr:
        return "slow", VALIDATION
    return ("", GOOD) if layer.update_ratio <= LARGE_UPDATE else ("fast", BAD)


def _output_heading(output: LayerOutput) -> tuple[str, Text]:
    facts = [Text(f"spread {output.values.deviation:.2g}", MUTED)]
    if output.saturated is not None:
        style = BAD if output.saturated > MUCH_SATURATION else GOOD
        facts.append(Text(f"{output.saturated:.0%} saturated", style))
    if output.active is not None:
        facts.append(Text(f"{output.active:.0%} active", MUTED))
    if output.dead is not None:
        facts.append(Text(f"{output.dead:.0%} dead", BAD if output.dead > MANY_DEAD else GOOD))
    return output.name, Text("  ").join(facts)


def _health_heading(layer: LayerHealth, share_of_lr: float) -> tuple[str, Text]:
    word, style = pace(layer, share_of_lr)
    update = "" if math.isinf(layer.update_ratio) else f"update {layer.update_ratio:.0e} "
    size = (f"size {layer.gradient_rms:.0e}  ", MUTED)
    return layer.name, Text.assemble(size, (f"{update}{word}".strip(), style))


def _panels(
    panels: Sequence[tuple[tuple[str, Text], Sequence[Histogram | None]]],
    styles: Sequence[str],
    width: int,
    height: int,
) -> Lines:
    """Lay out panels, each a heading over its histograms. They shrink to fit, down to one row of bars."""
    across = max(1, min(width // PANEL_WIDTH, math.ceil(4 * len(panels) / max(1, height))))
    each_width = (width + 3) // across - 3
    rows = max(1, min(MAX_PANEL_ROWS, height // math.ceil(len(panels) / across) - 1))
    lines: Lines = []
    for first in range(0, len(panels), across):
        band: Lines = []
        for (name, facts), histograms in reversed(panels[first : first + across]):
            bars: Lines = []
            for histogram, style in reversed(list(zip(histograms, styles, strict=True))):
                drawn = histogram_rows(histogram, each_width // len(styles), rows, style) if histogram else []
                bars = beside(drawn, each_width // len(styles), bars)
            heading = spread(Text(one_line(name), "bold"), facts, each_width)
            band = beside([heading, *bars], each_width + 3, band)
        lines += band
    return lines


def _wrapped_legend(parts: Sequence[Text], width: int) -> Lines:
    lines = [Text()]
    for part in parts:
        if lines[-1] and lines[-1].cell_len + part.cell_len > width:
            lines.append(Text())
        lines[-1].append(part).append("  ")
    return lines


class InsidePane(Pane):
    ID, LABEL, KEY = "inside", "Inside", "i"
    ABOUT = "Embeddings; each layer's activations, gradients and updates; the bigram table or attention."
    PLACE, ROWS = "inside", (24, 40)
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "view(-1)", "view", key_display="←→", tooltip=", ".join(VIEWS).capitalize()),
        Binding("right", "view(1)", show=False),
        *CURSOR_KEYS,
        Binding("v", "next_heatmap", "next map", tooltip="The next heatmap"),
        Binding("slash", "ask_word", "nearest", key_display="/", tooltip="A token's nearest neighbours"),
        Binding("enter", "ask_text", "your text", tooltip="Show attention for a text of yours"),
        *move_keys("scroll"),
    ]

    view = VIEWS[0]
    page = 0  # This chooses the heatmap, or the layers whose updates are charted.
    cursor = (0, 0)  # the row and column of the selected heatmap cell
    text = ""  # the text whose attention is shown
    word = ""  # the token whose nearest neighbours are shown

    def compose(self) -> ComposeResult:
        self.preview = Preview(self.workspace)
        self.scrolled = self.picture = Drawing(self._paint_picture, depends=self._picture_inputs)
        yield Drawing(self._paint_views, classes="fit")
        yield self.picture
        yield Drawing(self._paint_neighbours, classes="fit")

    def reset(self) -> None:
        lesson = self.workspace.experiment.lesson
        self.view = next((view for view in VIEWS if lesson and lesson.view == view), VIEWS[0])
        self.text = self.word = ""

    def tick(self) -> bool:
        self.preview.keep_fresh()
        if self.workspace.history and self.view != "updates":  # Updates come from the run's log.
            step, is_background = self.workspace.step, not self.is_current
            self.requests.keep_fresh(
                Inspect(unescaped(self.text), self.view), step, is_background=is_background
            )
            if self.word and self.view == "embeddings":
                self.requests.keep_fresh(Neighbours(self.word), step, is_background=is_background)
            if is_background and self.view == "embeddings" and self._inside and not self._inside.embeddings:
                self.view = "heatmaps"  # A table of counts has no embeddings, but it has a heatmap.
        return False

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "ask_word":
            return self.view == "embeddings"
        if action == "cursor":
            return self._heatmap is not None
        if action == "ask_text" and self.text:  # If the model rejects the text, it must stay editable.
            return self.view == "heatmaps"
        has_attention = bool(self._heatmap and self._inside and self._inside.shows_attention)
        return has_attention or action not in ("next_heatmap", "ask_text")

    def action_view(self, direction: int) -> None:
        self.view = VIEWS[(VIEWS.index(self.view) + direction) % len(VIEWS)]
        self.picture.top = self.page = 0

    def action_move(self, rows: int) -> None:
        if self.view == "heatmaps":
            self.action_cursor(rows, 0)
        elif self.view == "updates":
            self.page += 1 if rows > 0 else -1
        else:
            super().action_move(rows)

    def action_cursor(self, down: int, right: int) -> None:
        if heatmap := self._heatmap:
            self.cursor = moved(self.cursor, down, right, heatmap)

    def action_next_heatmap(self) -> None:
        self.page += 1

    def action_ask_text(self) -> None:
        def use(text: str) -> None:
            self.text = text

        self.app.push_screen(InputDialog("Show attention for which text?", self.text, use))

    def action_ask_word(self) -> None:
        def use(word: str) -> None:
            self.word = word

        self.app.push_screen(InputDialog("Find the neighbours of which word or letter?", self.word, use))

    def _paint_neighbours(self, width: int, _: int) -> Lines:
        if not self.word or self.view != "embeddings":
            return []
        if (nearest := self.requests.latest(NearestWords)) is None:
            failure = self.requests.failure(Neighbours)
            return wrap(failure.message, width, BAD) if failure else []
        found = (Text.assemble(token_label(w), (f" {cosine:.2f}", MUTED)) for w, cosine in nearest.neighbours)
        heading = Text(f"nearest to {token_label(nearest.word)}  ", "bold")
        return hanging(heading, Text("  ").join(found), width)[:2]

    @property
    def _inside(self) -> Inside | None:
        inside = self.requests.latest(Inside)
        return inside if inside and inside.view in (None, self.view) else None

    @property
    def _heatmap(self) -> Heatmap | None:
        maps = self._inside.heatmaps if self._inside and self.view == "heatmaps" else ()
        return maps[self.page % len(maps)] if maps else None

    def _picture_inputs(self) -> object:
        if (history := self.workspace.history) is None:
            return self.preview.inputs
        logged = (history, len(history.progress)) if self.view == "updates" else None
        return self._inside, self.requests.failure(Inspect), self.view, self.page, self.cursor, logged

    def _paint_views(self, width: int, _: int) -> Lines:
        if self.workspace.history is None:
            return []
        names = Text("").join(Text(f"[{v}]", KEY) if v == self.view else Text(f" {v} ", MUTED) for v in VIEWS)
        step = Text(f"at step {self._inside.step:,}" if self._inside else "", MUTED)
        if names.cell_len + len("at step 100,000") >= width:
            place = with_keys(f" {VIEWS.index(self.view) + 1} of {len(VIEWS)} `←→`")
            names = Text.assemble((f"[{self.view}]", KEY), place)
        return [spread(names, step, width)]

    def _paint_picture(self, width: int, height: int) -> Lines:
        history, inside = self.workspace.history, self._inside
        if history is None:
            hint = [Text(), with_keys("Press `space` to train, and watch the model change.")]
            foot = [] if self.shares_screen else hint
            return self.preview.layer_lines(width, height - len(foot)) + foot
        if self.view == "updates" and history.updates():
            return update_lines(history, self.page, width, height)
        if self.view == "updates" and history.config.model.learns_by_gradient:
            return centred("No updates have been logged yet. Training logs them.", width, height)
        if inside is None and self.view != "updates":
            return self.waiting(Inspect, "Working…", width, height)
        if inside and self.view == "embeddings" and inside.embeddings:
            title = "two principal components (PCA)" if inside.projected else "each token's two numbers"
            return split(scatter_chart(inside.embeddings, title, width, height))
        if inside and self.view == "activations" and inside.outputs:
            return activation_lines(inside.outputs, width, height)
        if inside and self.view == "gradients" and inside.layers:
            share_of_lr = lr_share(history.config.at(inside.step).train, inside.step)
            return gradient_lines(inside.layers, share_of_lr, width, height)
        if inside and (heatmap := self._heatmap):
            return self._heatmap_lines(inside, heatmap, width, height)
        return centred(f"This model has no {self.view} to show. `←` and `→` change the view.", width, height)

    def _heatmap_lines(self, inside: Inside, heatmap: Heatmap, width: int, height: int) -> Lines:
        look, total = self.picture.look, len(inside.heatmaps)
        number = f" ({self.page % total + 1}/{total})" if total > 1 else ""
        title = Text(one_line(heatmap.title) + number, "bold")
        meaning = "rows attend to columns" if inside.shows_attention else "a row is followed by a column"
        if title.cell_len + len(meaning) + 2 <= width:
            title.append(f"  {meaning}", f"not bold {MUTED}")
        foot = spread(reading(heatmap, self.cursor), scale(heatmap, look), width)
        return [title, *heatmap_lines(heatmap, width, height - 2, look, self.cursor), foot]
