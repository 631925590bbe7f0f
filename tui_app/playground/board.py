"""Where the panes go: one at a time in a small terminal, and several at once in a large one."""

from collections.abc import Callable, Mapping
from functools import partial

from rich.text import Span, Text
from textual import events
from textual.geometry import Offset, Region, Size, Spacing
from textual.layout import ArrangeResult, Layout, WidgetPlacement
from textual.widget import Widget

from engine.events import DataDescribed, LayerSizes
from tui_app.charts.canvas import ACCENT, FAINT, MUTED, PLAIN
from tui_app.charts.loss import loss_chart, loss_strip
from tui_app.playground import chrome
from tui_app.playground.panes.pane import Pane
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import KEY, Lines, fitted, split
from tui_app.playground.workspace import Workspace

DASHBOARD, SIDEBAR_WIDTH = Size(136, 34), 116  # the least terminal for each
FRAME_ROWS = 4  # title, tabs, status and keys
STRIP_ROWS, CHART_ROWS = 4, 9  # the least for the curve, and for its axes too
Boxes = dict[Widget, Region]


class Board(Widget):
    def __init__(
        self, workspace: Workspace, panes: Mapping[str, Pane], is_reading: Callable[[], bool]
    ) -> None:
        self.workspace, self.panes, self._is_reading = workspace, panes, is_reading
        self.pane = panes["train"]  # the one in focus
        self.is_enlarged = False
        self._probe: Pane | None = None  # open beside the curve
        self._view = panes["inside"]  # or another that has taken its place
        self._boxes: Boxes = {}
        self._arranged_for: object = None
        self._given = Size()
        self.borders = Drawing(
            self._paint_borders, depends=lambda: (self._boxes, self.pane, self.has_borders)
        )
        self.sidebar = Drawing(self._paint_sidebar, depends=self._sidebar_inputs, id="sidebar")
        self.strip = Drawing(self._paint_strip, id="strip")
        super().__init__(self.borders, self.sidebar, self.strip, *panes.values())

    @property
    def layout(self) -> Layout:
        return _Placed(self._places)

    @property
    def has_borders(self) -> bool:
        """Whether this is the dashboard."""
        width, height = self.app.size
        return width >= DASHBOARD.width and height >= DASHBOARD.height

    @property
    def has_sidebar(self) -> bool:
        return self.app.size.width >= SIDEBAR_WIDTH

    @property
    def in_view(self) -> list[Widget]:
        return list(self._boxes)

    def turn_to(self, pane: Pane) -> None:
        self.pane = pane
        if pane.PLACE == "probe":
            self._probe = pane
        elif pane.PLACE == "inside":
            self._view = pane
        elif pane.PLACE == "curve":  # the way back to how it all began
            self._probe = None
            self._view = self.panes["inside"] if self._view.ID == "data" else self._view
        self.rearrange()

    def reset(self) -> None:
        self._probe, self._view, self.is_enlarged = None, self.panes["inside"], False

    def rearrange(self) -> None:
        """Cheap while nothing has moved, so it is called before every redraw."""
        width, height = self.app.size
        boxes = self._arrange(self._given if self._given.width == width else Size(width, height - FRAME_ROWS))
        if (boxes, self.has_borders) != self._arranged_for:
            self._arranged_for, self._boxes = (boxes, self.has_borders), boxes
            for pane in (each for each in boxes if isinstance(each, Pane)):
                pane.fit(self._inner(boxes[pane]).size, has_company=self.has_borders and not self.is_enlarged)
            self.borders.refresh(layout=True)  # only a child's request makes Textual arrange these anew

    def on_click(self, event: events.Click) -> None:
        clicked = (
            next((each for each in event.widget.ancestors_with_self if isinstance(each, Pane)), None)
            if event.widget
            else None
        )
        if clicked and clicked is not self.pane:
            clicked.show(clicked.ID)

    def _places(self, size: Size) -> Boxes:
        """A message below the board, or a lesson above it, has taken rows from `size`."""
        self._given, self._boxes = size, self._arrange(size)
        places = {widget: self._inner(box) for widget, box in self._boxes.items()}
        for widget, region in places.items():
            if isinstance(widget, Pane):
                widget.room = region.size
        return ({self.borders: size.region} if self.has_borders else {}) | places

    def _inner(self, box: Region) -> Region:
        return box.shrink((1, 2, 1, 2) if self.has_borders else (0, 1, 0, 1))

    def _arrange(self, size: Size) -> Boxes:
        if self.is_enlarged or not self.has_sidebar:
            return self._with_strip(size.region)
        side, stage = size.region.split_vertical(max(36, min(52, size.width * 26 // 100)))
        if not self.has_borders:
            return {self.sidebar: side} | self._with_strip(stage)
        boxes: Boxes = {self.panes["settings"]: side}
        if lesson := self._lesson_lines(side.width - 4, side.height):
            boxes[self.sidebar], boxes[self.panes["settings"]] = side.split_horizontal(len(lesson) + 2)
        if self.pane.PLACE == "stage":
            return boxes | self._with_strip(stage)
        top, bottom = stage.split_horizontal((size.height + 1) // 2)
        boxes[self.panes["sample"]], boxes[self._view] = bottom.split_vertical(bottom.width * 45 // 100)
        if self._probe:
            top, boxes[self._probe] = top.split_vertical(bottom.width * 45 // 100)
        return boxes | {self.panes["train"]: top}

    def _with_strip(self, region: Region) -> Boxes:
        least, most = self.pane.ROWS or (region.height, region.height)
        rows = max(STRIP_ROWS + self.has_borders, region.height - most - 2 * self.has_borders)
        if not self.workspace.history or region.height - rows < least:
            return {self.pane: region}
        return dict(zip((self.pane, self.strip), region.split_horizontal(-rows), strict=True))

    def _lesson_lines(self, width: int, height: int) -> Lines:
        """Whole while it is being read, or if the settings can spare the rows."""
        whole = chrome.lesson_lines(self.workspace, width, whole=True, airy=height >= 44)
        if self._is_reading() or len(whole) <= height // 3:
            return whole[: max(0, height - 10)]
        return chrome.lesson_lines(self.workspace, width, whole=False)[: height // 3]

    def _sidebar_inputs(self) -> object:
        return (
            self.workspace.experiment,
            self.workspace.standing,
            self.workspace.config,
            self._is_reading(),
            self.has_borders,
            self.workspace.requests.latest(LayerSizes),
            self.workspace.requests.latest(DataDescribed),
        )

    def _paint_sidebar(self, width: int, height: int) -> Lines:
        if self.has_borders:
            return self._lesson_lines(width, self.size.height)
        return [
            Text.assemble(fitted(line, width - 2), (" │", FAINT))
            for line in _padded(chrome.sidebar_lines(self.workspace, width - 2, height), height)
        ]

    def _paint_strip(self, width: int, height: int) -> Lines:
        if (history := self.workspace.history) is None:
            return []
        rule = [] if self.has_borders else [Text("─" * width, FAINT)]
        draw = loss_strip if height < CHART_ROWS else partial(loss_chart, previous=self.workspace.previous)
        return rule + split(draw(history, width, height - len(rule)))

    def _paint_borders(self, width: int, height: int) -> Lines:
        lines = [[(0, "", "")] for _ in range(height)]
        for widget, (x, y, across, down) in self._boxes.items():
            style = ACCENT if widget is self.pane else FAINT
            for row in range(y, min(height, y + down)):
                ends = "╭╮" if row == y else "╰╯" if row == y + down - 1 else "││"
                lines[row].append(
                    (x, ends[0] + (" " if ends == "││" else "─") * (across - 2) + ends[1], style)
                )
            if y < height:
                lines[y] += self._heading(widget, x, across)
        return [_overlaid(parts, width) for parts in lines]

    def _heading(self, widget: Widget, x: int, width: int) -> list[tuple[int, str, str]]:
        if not isinstance(widget, Pane):
            title = "Lesson" if self.workspace.experiment.lesson else "About"
            if widget is self.strip and self.workspace.history:
                title = self.workspace.history.status.headline.metric.capitalize()
            return [(x + 2, f" {title} ", f"{PLAIN} {MUTED}")]
        if widget is not self.pane:
            return [
                (x + 2, f" {widget.LABEL} ", f"bold {PLAIN}"),
                (x + 3, widget.LABEL[0], f"underline {KEY}"),
            ]
        hint = " z shrinks " if self.is_enlarged else " z enlarges "
        return [
            (x + 2, f" {widget.LABEL} ", f"bold reverse {ACCENT}"),
            (x + width - len(hint) - 2, hint, MUTED),
        ]


class _Placed(Layout):
    """A widget that gets no region is not drawn. That is much quicker than restyling it as hidden."""

    def __init__(self, places: Callable[[Size], Boxes]) -> None:
        self._places = places

    def arrange(
        self, parent: Widget, children: list[Widget], size: Size, greedy: bool = True
    ) -> ArrangeResult:
        places = enumerate(self._places(size).items())
        return [
            WidgetPlacement(region, Offset(), Spacing(), widget, order) for order, (widget, region) in places
        ]


def _padded(lines: Lines, height: int) -> Lines:
    return (lines + [Text()] * height)[:height]


def _overlaid(parts: list[tuple[int, str, str]], width: int) -> Text:
    line = " " * width
    for x, text, _ in parts:
        line = line[:x] + text + line[x + len(text) :]
    return Text(line, spans=[Span(x, x + len(text), style) for x, text, style in parts if text])
