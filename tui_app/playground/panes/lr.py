"""The learning-rate finder."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from engine.events import LrCurve
from engine.service.commands import FindLr
from engine.text import significant
from tui_app.charts.probes import lr_chart
from tui_app.playground.panes.pane import ProbePane
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import Lines, split, with_keys, wrap

HINT = "Press `space` to try learning rates from tiny to huge, on a copy of the model."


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
