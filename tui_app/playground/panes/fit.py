"""The Fit pane. It shows how a file was read, the candidate models as they train, and the best of them."""

from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from engine.config.files import parse_assignments
from engine.errors import UserError, explain
from engine.events import Candidate, FitReport, Interpretation, Interpretations
from engine.fit.record import FitRecord, create_fit, score
from engine.runs.folder import RunFolder
from engine.runs.history import RunHistory
from engine.service.commands import Fit, Recognise
from tui_app.charts.canvas import BAD, FAINT, GOOD, MUTED, TRAIN
from tui_app.fitting import length_of, shortcoming, standings
from tui_app.playground.dialogs import InputDialog
from tui_app.playground.panes.overlay import OverlayPane, mark
from tui_app.playground.panes.pane import Action
from tui_app.playground.values import assignments_in
from tui_app.playground.widgets.chooser import Outline, move_keys
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import Lines, table, with_keys, wrap
from tui_app.text import figure, one_line

OPTIONS_HELP = "Give the minutes, and how to read the file: data.encoding=latin-1, data.kind=text, and so on."
BAR_WIDTH = 20
CHART_ROWS = 9  # With fewer rows to spare, the chart is left out.


class FitPane(OverlayPane):
    ID, LABEL, KEY = "fit", "Fit", "F"
    ABOUT = "Try several models on a file of yours, and keep the best."
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "accept", "choose", tooltip="Read the file in this way"),
        Binding("v", "ask_options", "again", tooltip="Fit the file again, for longer or read in another way"),
        *move_keys("scroll"),
    ]

    file: Path | None = None
    options = "minutes=1"  # the time limit and any settings, as the user typed them
    run: RunFolder | None = None
    _report: FitReport | None = None

    def compose(self) -> ComposeResult:
        self.choices: Outline[Interpretation] = Outline(
            lambda reading, _: [Text(one_line(reading.about))], lambda _: "What should the model learn?"
        )
        self.scrolled = self.page = Drawing(self._paint_page)
        self.choices.display = False
        yield from (self.choices, self.page)

    @property
    def applies(self) -> bool:
        return bool(self.file or self.run)

    def reset(self) -> None:
        self.file = self.run = self._report = None
        self.options = FitPane.options
        history = self.workspace.history
        if history and (history.run.fit_file.exists() or history.run.unfinished_fit_file.exists()):
            record = FitRecord.read(history.run)
            self.file, self.run = Path(record.given["data.source"]), history.run
            self._report = record.report(history.run)

    def fit_file(self, file: Path, options: str = options) -> None:
        given, _ = _parsed(file, options)
        self.file, self.options = file, options
        self.run = self._report = None
        self.requests.forget(Fit)
        self.requests.forget(Recognise)
        self.requests.start(Recognise(given))

    def tick(self) -> bool:
        found = self.requests.latest(Interpretations)
        options = found.options if found else ()
        if len(options) == 1:
            self._start(options[0])
        changed = self.choices.display != (len(options) > 1)
        self.choices.items, self.choices.display = options, len(options) > 1
        self.page.display = not self.choices.display
        self.scrolled = self.choices if self.choices.display else self.page
        if self.run and (report := self.requests.latest(FitReport)) and report is not self._report:
            has_new_candidate = not self._report or len(report.candidates) > len(self._report.candidates)
            self._report, changed = report, True
            if report.done:
                self.workspace.look_at(RunHistory(self.run))
            # The Settings pane shows the settings of the candidate that is training.
            elif has_new_candidate and not self.workspace.history:
                self.workspace.config = FitRecord.read(self.run).config(report.candidates[-1].settings)
        return super().tick() or changed

    def space(self) -> Action:
        if self.requests.running(Fit):
            return "pause", lambda: self.requests.cancel(Fit)
        if (run := self.run) and run.unfinished_fit_file.exists():
            return "continue", lambda: self.requests.start(Fit(run.path))
        return ("", self.action_accept) if self.applies else self.train_and_show()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self.choices.display if action == "accept" else self.file is not None

    def action_accept(self) -> None:
        if self.choices.display and (reading := self.choices.current):
            self._start(reading)

    def action_ask_options(self) -> None:
        if file := self.file:
            heading = f"Fit {one_line(file.name)} again, with"
            use = partial(self.fit_file, file)
            self.app.push_screen(InputDialog(heading, self.options, use, OPTIONS_HELP))

    def _start(self, reading: Interpretation) -> None:
        assert self.file
        self.requests.forget(Recognise)
        try:
            self.run = create_fit(reading, *_parsed(self.file, self.options), None, self.workspace.runs_root)
        except (UserError, OSError) as error:
            return self.workspace.notify(explain(error) or "", is_error=True)
        self.workspace.look_at(None)
        self._report = FitRecord.read(self.run).report(self.run)
        self.requests.start(Fit(self.run.path))

    def _paint_page(self, width: int, height: int) -> Lines:
        if failure := self.requests.failure(Recognise) or self.requests.failure(Fit):
            remedy = with_keys("`v` takes settings and tries again; `f` picks another file.")
            return [*wrap(failure.message, width, BAD), Text(), *wrap(remedy, width)]
        if (report := self._report) is None or self.file is None:
            return self.waiting(Recognise, "Press `f`, pick a file, and choose fit.", width, height)
        lines = [*wrap(f"Reading {self.file.name} as {report.about}.", width, "bold"), Text()]
        lines += [*_candidates_table(report, width), Text(), *self._outcome(report, width)]
        room = height - len(lines) - 1
        if room >= CHART_ROWS and any(each.steps > 1 for each in report.candidates):
            runs = [report.run_dir / each.folder for each in report.candidates]
            lines += [Text(), *self.overlay(runs, width, room, bits=_has_bits_per_char(report))]
        return lines

    def _outcome(self, report: FitReport, width: int) -> Lines:
        history = self.workspace.history
        if not (report.done and history and history.run.path == report.run_dir):
            return [_time_bar(report, self.requests.running(Fit))]
        headings, rows = standings(report, history.status)
        lines = [*table(headings, rows, "<" + ">" * (len(headings) - 1), width), Text()]
        lines += wrap(shortcoming(history.status), width, BAD)
        if timeline := history.timeline():
            lines += wrap("  ".join(map(one_line, timeline[-1][1])), width, "bold")[:3]
        return lines + wrap(with_keys("The winner is open: `s` samples it, and `t` shows its curve."), width)


def _parsed(file: Path, options: str) -> tuple[dict[str, Any], float]:
    """Parse the options that the user typed into settings and a time limit in minutes."""
    assignments, minutes = assignments_in(options, "minutes", "1")
    given = parse_assignments([*assignments, f"data.source={file}"])
    try:
        return given, float(minutes)
    except ValueError:
        raise UserError("minutes must be a number, such as 0.5.") from None


def _has_bits_per_char(report: FitReport) -> bool:
    return any(each.val_bits_per_char is not None for each in report.candidates)


def _candidates_table(report: FitReport, width: int) -> Lines:
    def row(each: Candidate) -> tuple[Text, ...]:
        if each.status == "training":
            sign, style = "▶", TRAIN
        else:
            sign, style = ("✓", f"bold {GOOD}") if each == report.best else ("", "")
        value = None if each.val_loss is None else score(each)
        cells = (sign, each.name, figure(value), each.error or length_of(each))
        texts = (Text(one_line(cell), BAD if each.error else style) for cell in cells)
        return mark(report.candidates.index(each)), *texts

    headings = ("", "", "candidate", "bits/char" if _has_bits_per_char(report) else "loss", "")
    return table(headings, map(row, report.candidates), "<<<><", width) if report.candidates else []


def _time_bar(report: FitReport, is_running: bool) -> Text:
    done = round(BAR_WIDTH * report.spent)
    state = "of its time" if is_running else "of its time, and paused"
    return Text.assemble(
        ("━" * done, TRAIN), ("─" * (BAR_WIDTH - done), FAINT), (f"  {report.spent:.0%} {state}", MUTED)
    )
