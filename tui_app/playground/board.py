"""The layout of the panes. A small terminal shows one at a time, and a large one shows a dashboard."""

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
from tui_app.playground.widgets.lines import KEY, Lines, beside, split
from tui_app.playground.workspace import Workspace

DASHBOARD = Size(136, 34)  # The dashboard needs a terminal of at least this size.
SIDEBAR_WIDTH = 116  # The sidebar needs at least this many columns.
FRAME_ROWS = 4  # The title, the tabs, the status line and the footer take one row each.
STRIP_ROWS, CHART_ROWS = 4, 9  # The loss curve needs 4 rows without its axes, and 9 with them.
Boxes = dict[Widget, Region]


class Board(Widget):
    def __init__(
        self, workspace: Workspace, panes: Mapping[str, Pane], is_reading: Callable[[], bool]
    ) -> None:
        self.workspace, self.panes, self._is_reading = workspace, panes, is_reading
        self.pane = panes["train"]  # This is the pane in focus.
        self.is_enlarged = False
        self._probe: Pane | None = None  # the lr finder or the overfit check, if open beside the loss curve
        self._corner = panes["inside"]  # The Data and Answers panes can take over this lower right corner.
        self._boxes: Boxes = {}
        self._arranged_for: object = None  # the layout that the panes were last told about
        self._space = Size()  # the size that Textual last gave the board
        self.borders = Drawing(
            self._paint_borders, depends=lambda: (self._boxes, self.pane, self.is_dashboard)
        )
        self.sidebar = Drawing(self._paint_sidebar, depends=self._sidebar_inputs, id="sidebar")
        self.strip = Drawing(self._paint_strip, id="strip")  # a small loss curve below the pane
        super().__init__(self.borders, self.sidebar, self.strip, *panes.values())

    @property
    def layout(self) -> Layout:
        return _Placed(self._places)

    @property
    def is_dashboard(self) -> bool:
        width, height = self.app.size
        return width >= DASHBOARD.width and height >= DASHBOARD.height

    @property
    def has_sidebar(self) -> bool:
        return self.app.size.width >= SIDEBAR_WIDTH

    @property
    def in_view(self) -> list[Widget]:
        return list(self._boxes)

    def focus_pane(self, pane: Pane) -> None:
        self.pane = pane
        if pane.PLACE == "probe":
            self._probe = pane
        elif pane.PLACE == "inside":
            self._corner = pane
        elif pane.PLACE == "curve":  # Going back to Train restores the first layout.
            self._probe = None
            self._corner = self.panes["inside"] if self._corner.ID == "data" else self._corner
        self.rearrange()

    def reset(self) -> None:
        self._probe, self._corner, self.is_enlarged = None, self.panes["inside"], False

    def rearrange(self) -> None:
        """Give each pane its place. This is cheap while nothing has moved, so it runs before every redraw."""
        width, height = self.app.size
        boxes = self._arrange(self._space if self._space.width == width else Size(width, height - FRAME_ROWS))
        if (boxes, self.is_dashboard) != self._arranged_for:
            self._arranged_for, self._boxes = (boxes, self.is_dashboard), boxes
            for pane in (each for each in boxes if isinstance(each, Pane)):
                pane.take_place(
                    self._inner(boxes[pane]).size, shares_screen=self.is_dashboard and not self.is_enlarged
                )
            self.borders.refresh(layout=True)  # Textual lays out a widget again only when a child asks.

    def on_click(self, event: events.Click) -> None:
        ancestors = event.widget.ancestors_with_self if event.widget else []
        clicked = next((each for each in ancestors if isinstance(each, Pane)), None)
        if clicked and clicked is not self.pane:
            clicked.show(clicked.ID)

    def _places(self, size: Size) -> Boxes:
        """Place the widgets within `size`, the space between the lesson above and any message below."""
        self._space, self._boxes = size, self._arrange(size)
        places = {widget: self._inner(box) for widget, box in self._boxes.items()}
        for widget, region in places.items():
            if isinstance(widget, Pane):
                widget.area = region.size
        return ({self.borders: size.region} if self.is_dashboard else {}) | places

    def _inner(self, box: Region) -> Region:
        return box.shrink((1, 2, 1, 2) if self.is_dashboard else (0, 1, 0, 1))

    def _arrange(self, size: Size) -> Boxes:
        if self.is_enlarged or not self.has_sidebar:
            return self._with_strip(size.region)
        side, main = size.region.split_vertical(max(36, min(52, size.width * 26 // 100)))
        if not self.is_dashboard:
            return {self.sidebar: side} | self._with_strip(main)
        boxes: Boxes = {self.panes["settings"]: side}
        if lesson := self._lesson_lines(side.width - 4, side.height):
            boxes[self.sidebar], boxes[self.panes["settings"]] = side.split_horizontal(len(lesson) + 2)
        if self.pane.PLACE == "main":
            return boxes | self._with_strip(main)
        top, bottom = main.split_horizontal((size.height + 1) // 2)
        boxes[self.panes["sample"]], boxes[self._corner] = bottom.split_vertical(bottom.width * 45 // 100)
        if self._probe:
            top, boxes[self._probe] = top.split_vertical(bottom.width * 45 // 100)
        return boxes | {self.panes["train"]: top}

    def _with_strip(self, region: Region) -> Boxes:
        """Give the region to the pane in focus, and any rows that it can spare to a small loss curve."""
        least, most = self.pane.ROWS or (region.height, region.height)
        border = 1 if self.is_dashboard else 0
        rows = max(STRIP_ROWS + border, region.height - most - 2 * border)
        if not self.workspace.history or region.height - rows < least:
            return {self.pane: region}
        return dict(zip((self.pane, self.strip), region.split_horizontal(-rows), strict=True))

    def _lesson_lines(self, width: int, height: int) -> Lines:
        """Return the whole lesson if it is unfolded or short, and otherwise its brief form."""
        whole = chrome.lesson_lines(self.workspace, width, whole=True, spaced=height >= 44)
        if self._is_reading() or len(whole) <= height // 3:
            return whole[: max(0, height - 10)]
        return chrome.lesson_lines(self.workspace, width, whole=False)[: height // 3]

    def _sidebar_inputs(self) -> object:
        return (
            self.workspace.experiment,
            self.workspace.lesson_state,
            self.workspace.config,
            self._is_reading(),
            self.is_dashboard,
            self.workspace.requests.latest(LayerSizes),
            self.workspace.requests.latest(DataDescribed),
        )

    def _paint_sidebar(self, width: int, height: int) -> Lines:
        if self.is_dashboard:
            return self._lesson_lines(width, self.size.height)
        lines = chrome.sidebar_lines(self.workspace, width - 2, height)[:height]
        return beside(lines, width - 2, [Text(" │", FAINT)] * height)

    def _paint_strip(self, width: int, height: int) -> Lines:
        if (history := self.workspace.history) is None:
            return []
        rule = [] if self.is_dashboard else [Text("─" * width, FAINT)]
        draw = loss_strip if height < CHART_ROWS else partial(loss_chart, previous=self.workspace.previous)
        return rule + split(draw(history, width, height - len(rule)))

    def _paint_borders(self, width: int, height: int) -> Lines:
        lines = [[(0, "", "")] for _ in range(height)]
        for widget, (x, y, across, down) in self._boxes.items():
            style = ACCENT if widget is self.pane else FAINT
            for row in range(y, min(height, y + down)):
                edges = {y + down - 1: ("╰", "─", "╯"), y: ("╭", "─", "╮")}
                left, fill, right = edges.get(row, ("│", " ", "│"))
                lines[row].append((x, left + fill * (across - 2) + right, style))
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
            key = (x + 3, widget.LABEL[0], f"underline {KEY}")
            return [(x + 2, f" {widget.LABEL} ", f"bold {PLAIN}"), key]
        hint = " z shrinks " if self.is_enlarged else " z enlarges "
        label = (x + 2, f" {widget.LABEL} ", f"bold reverse {ACCENT}")
        return [label, (x + width - len(hint) - 2, hint, MUTED)]


class _Placed(Layout):
    """A layout that draws only the widgets that get a region. Hiding the others by CSS is much slower."""

    def __init__(self, places: Callable[[Size], Boxes]) -> None:
        self._places = places

    def arrange(
        self, parent: Widget, children: list[Widget], size: Size, greedy: bool = True
    ) -> ArrangeResult:
        places = enumerate(self._places(size).items())
        return [
            WidgetPlacement(region, Offset(), Spacing(), widget, order) for order, (widget, region) in places
        ]


def _overlaid(parts: list[tuple[int, str, str]], width: int) -> Text:
    """Write each (column, text, style) over a blank line, so that later parts cover earlier ones."""
    line = " " * width
    for x, text, _ in parts:
        line = line[:x] + text + line[x + len(text) :]
    return Text(line, spans=[Span(x, x + len(text), style) for x, text, style in parts if text])
