"""Panes for the two probes (checks on a fresh model): the learning-rate finder and the overfit check."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from engine.events import LrCurve, OverfitExample, OverfitReport
from engine.service.commands import FindLr, Overfit
from engine.text import significant, visible
from tui_app.charts.canvas import BAD, GOOD, MUTED
from tui_app.charts.probes import lr_chart, overfit_chart
from tui_app.playground.panes.pane import ProbePane
from tui_app.playground.widgets.chooser import move_keys
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import Lines, split, table, with_keys, wrap
from tui_app.text import one_line, token_label

HINT = "Press `space` to try learning rates from tiny to huge, on a copy of the model."
CONTEXT_SHOWN = 12  # The table shows this many characters from the end of each example's context.


class LrPane(ProbePane):
    ID, LABEL, KEY = "lr", "Lr finder", "l"
    ABOUT = "Tries rates from tiny to huge, and suggests one."
    COMMAND, VERB = FindLr, "find"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "apply", "use this rate", tooltip="Use the suggested rate")
    ]

    def compose(self) -> ComposeResult:
        yield Drawing(self._paint_chart)
        yield Drawing(self._paint_finding, classes="fit")

    @property
    def suggestion(self) -> float | None:
        curve = self.requests.latest(LrCurve)
        return significant(curve.suggested_lr, 3) if curve and curve.suggested_lr else None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "apply" or self.suggestion is not None

    def action_apply(self) -> None:
        self.workspace.edit({"train.lr": self.suggestion})
        then = "" if self.workspace.training else " Space trains with it."
        self.workspace.notify(f"The learning rate is now {self.suggestion}.{then}")
        self.show("train")

    def _paint_chart(self, width: int, height: int) -> Lines:
        if (curve := self.requests.latest(LrCurve)) is None:
            return self.waiting(FindLr, HINT, width, height)
        probe = self.workspace.config.probe
        return split(lr_chart(curve, width, height, span=(probe.lr_min, probe.lr_max)))

    def _paint_finding(self, width: int, _: int) -> Lines:
        if (curve := self.requests.latest(LrCurve)) is None or not curve.done:
            return []
        offer = f"Press `enter` to use {self.suggestion} in place of {self.workspace.config.train.lr:g}."
        return wrap(curve.message, width) + (wrap(with_keys(offer, ""), width) if self.suggestion else [])


class OverfitPane(ProbePane):
    ID, LABEL, KEY = "overfit", "Overfit", "o"
    ABOUT = "Checks that the model can memorise a few examples."
    COMMAND, VERB = Overfit, "check"
    BINDINGS = move_keys("examples")

    def compose(self) -> ComposeResult:
        self.scrolled = self.examples = Drawing(self._paint_examples, classes="aside")
        with Horizontal():
            yield Drawing(self._paint_chart)
            yield self.examples
        yield Drawing(self._paint_result, classes="fit")

    def tick(self) -> bool:
        report = self.requests.latest(OverfitReport)
        self.examples.display = bool(report and report.examples) and not self.has_class("slim")
        return False

    def _paint_chart(self, width: int, height: int) -> Lines:
        if report := self.requests.latest(OverfitReport):
            return split(overfit_chart(report, width, height))
        count = self.workspace.config.probe.overfit_examples
        hint = f"Press `space` to see whether a copy of the model can memorise {count} examples."
        return self.waiting(Overfit, hint, width, height)

    def _paint_examples(self, width: int, _: int) -> Lines:
        report = self.requests.latest(OverfitReport)
        rows = map(_example_row, report.examples if report else ())
        return table(("context", "next", "guess", "p", "best"), rows, "<<<>>", width)

    def _paint_result(self, width: int, _: int) -> Lines:
        report = self.requests.latest(OverfitReport)
        if report is None or report.passed is None:
            return []
        word, style = (" passed ", GOOD) if report.passed else (" failed ", BAD)
        lines = wrap(Text.assemble((word, f"bold reverse {style}"), " ", visible(report.finding)), width)
        if self.has_class("slim"):  # A narrow pane has this CSS class, and hides the examples.
            lines += wrap(with_keys("`z` enlarges this, and shows each example."), width)
        elif any(example.best_possible < 1 for example in report.examples):
            lines += wrap(
                "~ marks a context with several right answers, so loss stays above 0.",
                width,
                MUTED,
            )
        return lines


def _example_row(example: OverfitExample) -> tuple[str | Text, ...]:
    sign, style = ("~", MUTED) if example.best_possible < 1 else ("✗", BAD)
    if example.predicted == example.target and example.best_possible >= 1:
        sign, style = "✓", GOOD
    context = example.context[-CONTEXT_SHOWN:]
    return (
        one_line(context if context == example.context else f"…{context}"),
        token_label(example.target),
        Text(f"{token_label(example.predicted)} {sign}", style),
        f"{example.probability:.0%}",
        Text(f"{example.best_possible:.0%}", MUTED),
    )
