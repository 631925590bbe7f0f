"""The Trace pane. It shows each stage (intermediate tensor) of one prediction, live during training."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Label

from engine.errors import UserError
from engine.pictures import Ablation, Part, Stage, Traced
from engine.service.commands import ScoreWithout, Trace
from tui_app.charts.canvas import BAD, MUTED
from tui_app.charts.diagram import shape_of
from tui_app.charts.heatmap import moved
from tui_app.playground.panes.pane import Pane
from tui_app.playground.views.stages import LOSS, ablation_lines, outcome_lines, question_line, stage_lines
from tui_app.playground.widgets.chooser import CURSOR_KEYS, Field, Outline, move_keys
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import Lines, spread
from tui_app.text import one_line, unescaped

HINT = "Press `space` to train, and then follow one prediction through the model."
LAST_ROW = (10**6, 0)  # The cursor starts on the last position, where the prediction is made.


class TracePane(Pane):
    ID, LABEL, KEY = "trace", "Trace", "T"
    ABOUT = "One prediction, stage by stage, with its numbers and its source."
    ROWS = 24, 34  # the pane's least and greatest height on the dashboard
    BINDINGS: ClassVar[list[BindingType]] = [
        *move_keys("stage"),
        Binding("v", "next_head", "next head"),
        Binding("h", "switch_head", "head off", tooltip="Switch this head off, or on again"),
        Binding("H", "switch_block", "block off", tooltip="Switch this block off, or on again"),
        Binding("enter", "type", "your text", tooltip="Type a text; its last token is the one to predict"),
        Binding("left", "place(1)", "token", key_display="←→", tooltip="Predict an earlier or a later token"),
        Binding("right", "place(-1)", show=False),
        *CURSOR_KEYS,
    ]
    FIELD_KEYS: ClassVar = [("enter", "done"), ("↑↓", "stage")]

    back = 1  # The token to predict is this many tokens from the end of the text.
    head, cursor = 0, LAST_ROW  # the selected attention head, and the (row, column) in its heatmap
    off: tuple[Part, ...] = ()  # Each (block, head) here is ablated. A head of None means the whole block.
    _traced_run: object = None

    def compose(self) -> ComposeResult:
        self.text = Field(lambda: self.screen.set_focus(self), "press enter to type your own")
        self.stages: Outline[Stage] = Outline(self._row, self._group, depends=lambda: self.off, id="stages")
        self.scrolled = self.stages
        self.detail = Drawing(self._paint_stage, depends=self._inputs, classes="aside", id="stage")
        yield Horizontal(Label("text"), self.text, classes="fields")
        yield Drawing(self._paint_question, classes="fit")
        with Horizontal():
            yield self.stages
            yield self.detail
            yield Drawing(self._paint_outcome, depends=self._inputs, classes="aside", id="outcome")

    def reset(self) -> None:
        lesson = self.workspace.experiment.lesson
        self.text.fill(lesson.example if lesson else "")
        self.back, self.stages.index = 1, 0

    def tick(self) -> bool:
        if self._traced_run is not self.workspace.history:  # Another model may lack the ablated parts.
            self._traced_run, self.off = self.workspace.history, ()
        if self.workspace.history:
            typed, step = unescaped(self.text.value), self.workspace.step
            self.requests.keep_fresh(Trace(typed, self.back, self.off), step)
            if self.off:
                self.requests.keep_fresh(ScoreWithout(self.off), step)
        traced = self.requests.latest(Traced)
        stages = list(traced.stages) if traced else []
        self.stages.items = [*stages, LOSS] if traced and traced.loss is not None else stages
        return False

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        stage = self.stages.current
        if action in ("next_head", "switch_head"):
            if not (stage and stage.maps and stage.maps[0].title):  # Only a head's heatmap has a title.
                return False
            return action == "next_head" or stage.block is not None
        if action == "switch_block":
            return stage is not None and stage.block is not None
        return action != "place" or self.workspace.config.data.kind != "labelled"

    def typed(self, character: str) -> None:
        if character in "hH":
            raise UserError("h and H work in the built-in GPT: h on an attention stage, H inside a block.")

    def action_type(self) -> None:
        self.back = 1
        self.screen.set_focus(self.text)

    def action_move(self, rows: int) -> None:
        self.cursor = LAST_ROW
        super().action_move(rows)

    def action_place(self, further_back: int) -> None:
        if traced := self.requests.latest(Traced):
            self.back = max(0, min(self.back + further_back, len(traced.tokens) - 1))

    def action_next_head(self) -> None:
        self.head = (self._head + 1) % len(self._stage.maps)

    def action_switch_head(self) -> None:
        self._toggle_ablation(self._head)

    def action_switch_block(self) -> None:
        self._toggle_ablation(None)

    def action_cursor(self, down: int, right: int) -> None:
        if (stage := self.stages.current) and stage.maps:
            self.cursor = moved(self.cursor, down, right, stage.maps[0])

    @property
    def _stage(self) -> Stage:
        if self.stages.current is None:
            raise UserError("There is no trace yet.")
        return self.stages.current

    @property
    def _head(self) -> int:
        return self.head % len(self._stage.maps)

    def _toggle_ablation(self, head: int | None) -> None:
        if (block := self._stage.block) is not None:
            part = block, head
            self.off = (
                tuple(each for each in self.off if each != part) if part in self.off else (*self.off, part)
            )

    def _inputs(self) -> object:  # The drawings are repainted only when this value changes.
        state = self.requests.failure(Trace), self.workspace.history
        return self.requests.latest(Traced), state, self.stages.index, self.head, self.cursor

    def _group(self, stage: Stage) -> str:
        if stage.block is not None:
            return f"block {stage.block} (off)" if (stage.block, None) in self.off else f"block {stage.block}"
        blocks = [index for index, each in enumerate(self.stages.items) if each.block is not None]
        is_after = blocks and any(each is stage for each in self.stages.items[blocks[-1] :])
        return "prediction" if is_after else ""

    def _row(self, stage: Stage, width: int) -> Lines:
        parts = stage.name.split(".")
        name = stage.name if stage.block is None else ".".join(parts[2:]) or "its output"
        while len(name) + len(shape_of(stage.shape)) >= width and "." in name:
            name = name.partition(".")[2]
        style = BAD if (stage.block, None) in self.off else ""
        return [spread(Text(one_line(name), style), Text(shape_of(stage.shape), MUTED), width)]

    def _paint_question(self, width: int, _: int) -> Lines:
        if (traced := self.requests.latest(Traced)) is None:
            return [Text()]
        ablations = ablation_lines(traced, self.requests.latest(Ablation), width)
        gap = [Text()] if self.area.height >= 26 else []
        return [question_line(traced, traced.stages[0].shape[0], width), *ablations, *gap]

    def _paint_stage(self, width: int, height: int) -> Lines:
        traced, stage = self.requests.latest(Traced), self.stages.current
        if traced is None or stage is None:
            return self.waiting(Trace, HINT, width, height)
        lines = stage_lines(traced, stage, self.head, self.cursor, self.detail.look, width, height)
        spare = height - len(lines) - 1
        # A very wide pane, with the CSS class "vast", has a separate column for the outcome.
        if spare >= 6 + len(traced.after_blocks) and not self.has_class("vast"):
            lines += [Text(), *outcome_lines(traced, width, spare)]
        return lines

    def _paint_outcome(self, width: int, height: int) -> Lines:
        traced = self.requests.latest(Traced)
        return outcome_lines(traced, width, height) if traced else []
