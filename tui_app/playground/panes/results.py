"""The Answers pane: a fine-tuned model's validation scores, confusion matrix and worst mistakes."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from engine.config.data import LABELLED
from engine.events import LabelResults
from engine.service.commands import Results
from tui_app.charts.canvas import BAD, FAINT, GOOD, MUTED
from tui_app.playground.panes.pane import Action, Pane
from tui_app.playground.widgets.chooser import move_keys
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import Lines, centred, table, wrap
from tui_app.text import figure, one_line

MOST_CLASSES_SHOWN = 10
METRIC_NAMES = {"majority_accuracy": "commonest label", "f1": "F1"}


class ResultsPane(Pane):
    ID, LABEL, KEY = "results", "Answers", "a"
    ABOUT = "After fine-tuning: scores, confusions and the worst mistakes."
    ONLY = LABELLED  # The pane applies only to labelled data.
    PLACE, ROWS = "inside", (24, 26)  # its place on the dashboard, and its least and greatest height
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "screen.activate('sample')", "try your text", tooltip="Label a text of yours"),
        *move_keys("scroll"),
    ]

    def compose(self) -> ComposeResult:
        self.scrolled = Drawing(self._paint_page)
        yield self.scrolled

    def tick(self) -> bool:
        if self.workspace.history and self.applies:
            self.requests.keep_fresh(Results(), self.workspace.step)
        return False

    def space(self) -> Action:
        return super().space() if self.applies else self.train_and_show()

    def _paint_page(self, width: int, height: int) -> Lines:
        if not self.applies:
            return centred("This pane is for fine-tuning on labels. `b` lists presets for it.", width, height)
        if (results := self.requests.latest(LabelResults)) is None:
            return self.waiting(Results, "Press `space` to fine-tune, and see its answers.", width, height)
        scores = [
            Text.assemble((f"{METRIC_NAMES.get(name, name)} ", MUTED), (figure(value), "bold"))
            for name, value in results.metrics.items()
            if name != "one_answer"  # This is a flag and not a score. It gets a warning below.
        ]
        lines = wrap(Text("  ").join([*scores, Text(f"at step {results.step:,}", MUTED)]), width)
        if "one_answer" in results.metrics:
            lines += wrap("It gives the same answer for every row.", width, BAD)
        return lines + _confusion(results, width) + _mistakes(results, width)


def _confusion(results: LabelResults, width: int) -> Lines:
    if not 0 < len(results.classes) <= min(MOST_CLASSES_SHOWN, width // 10):
        return []
    names = [one_line(name)[:12] for name in results.classes]
    rows = []
    for truth, counts in enumerate(results.confusion):
        styles = [BAD if count else FAINT for count in counts]
        styles[truth] = GOOD
        rows.append([Text(names[truth]), *map(Text, (f"{count:,}" for count in counts), styles)])
    return [Text(), *table(("truth \\ answer", *names), rows, "<" + ">" * len(names), width)]


def _mistakes(results: LabelResults, width: int) -> Lines:
    rows = [
        (
            one_line(mistake.truth),
            Text(one_line(mistake.predicted), BAD),
            f"{mistake.confidence:.0%}" if results.classes else figure(mistake.confidence, 2),
            one_line(mistake.text[:width]),
        )
        for mistake in results.mistakes
    ]
    headings = ("truth", "answer", "sure" if results.classes else "off by", "its worst mistakes")
    return [Text(), *table(headings, rows, "<<><", width)] if rows else []
