"""The Sample pane. It generates text, and shows the model's predictions for the text that the user types."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical

from engine.errors import UserError
from engine.events import Explained, Previewed, Prompts, Sample, Samples
from engine.export.documents import save_samples
from engine.runs.history import RunHistory
from engine.service.commands import Explain, Generate, PreviewSamples
from engine.text import ARROW, counted, visible
from tui_app.charts.canvas import BAD, GOOD, MUTED, VALIDATION
from tui_app.playground.dialogs import InputDialog
from tui_app.playground.files import typed_path, unused_path
from tui_app.playground.kinds import is_whole_prompt
from tui_app.playground.panes.pane import Pane
from tui_app.playground.sampling_form import SamplingForm
from tui_app.playground.views.preview import Preview
from tui_app.playground.views.tables import timeline_lines
from tui_app.playground.widgets.chooser import move_keys
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import Lines, centred, fitted, hanging, spread, table, with_keys, wrap
from tui_app.text import one_line, unescaped

# Each row has an upper limit on a token's loss in nats, a word for such a token, and its style.
SURPRISES = (
    (1.0, "expected", GOOD),
    (2.5, "plausible", ""),
    (4.5, "odd", f"underline {VALIDATION}"),
    (float("inf"), "shocking", f"bold reverse {BAD}"),
)
COPIED = f"underline {VALIDATION}"  # the style of text that a sample copies from the training data
MOST_SAMPLES_SHOWN, MOST_CHARACTERS_SHOWN = 200, 6000  # More would slow every redraw.


class SamplePane(Pane):
    ID, LABEL, KEY = "sample", "Sample", "s"
    ABOUT = "Generate text, and see what the model expects after yours."
    PLACE, ROWS = "samples", (10, 24)  # its place on the dashboard, and its least and greatest height
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "sample", "sample", tooltip="Sample again; tab moves between the fields"),
        Binding("escape", "cancel", "cancel", tooltip="Stop sampling"),
        Binding("ctrl+s", "save", "save", tooltip="Save the samples to a text, CSV or JSON file"),
        Binding("v", "timeline", "timeline", tooltip="One seed's samples at each stage of training"),
        Binding("y", "screen.pick_checkpoint", "checkpoint", tooltip="Sample the latest or the best"),
        *move_keys("scroll"),
    ]

    FIELD_KEYS: ClassVar = [("enter", "sample"), ("tab", "next field"), ("↑↓", "scroll"), ("ctrl+s", "save")]

    shows_timeline = False  # The timeline lists the samples that were logged as training went on.

    def compose(self) -> ComposeResult:
        self.form, self.preview = SamplingForm(self.action_sample), Preview(self.workspace)
        self.prompt = self.form.prompt
        self.scrolled = self.output = Drawing(self._paint_samples, depends=self._inputs)
        self.controls = Vertical(self.form, Drawing(self._paint_surprise, classes="fit"))
        self.controls.styles.height = "auto"
        self.next_tokens = Drawing(self._paint_next, classes="aside", id="next-tokens")
        yield self.controls
        yield Horizontal(self.output, self.next_tokens)

    def reset(self) -> None:
        self.form.clear()
        self.shows_timeline = False

    def activate(self) -> None:
        self.screen.set_focus(self.prompt)
        if self.workspace.history and not self.requests.latest(Samples):
            self.action_sample()

    def selected(self) -> None:
        self._show_controls()

    def tick(self) -> bool:
        self._show_controls()
        workspace = self.workspace
        if workspace.history and self._is_idle:
            self.requests.keep_fresh(PreviewSamples(), workspace.step, is_background=True)
        elif workspace.history:
            workspace.data_kind.ask_about(self._typed, self.form.start.value, self.requests, workspace.step)
        return False

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "cancel" or self.requests.running(Generate)

    @property
    def _is_idle(self) -> bool:
        """Whether the pane is on the dashboard but out of focus. It then shows live samples and no form."""
        return self.shares_screen and not self.is_current

    def _show_controls(self) -> None:
        self.controls.display = self.next_tokens.display = not self._is_idle
        self.form.show_fields_for(self.workspace.config)
        self.prompt.placeholder = self.workspace.data_kind.prompt_hint

    def _inputs(self) -> object:  # The samples are repainted only when this value changes.
        history, requests = self.workspace.history, self.requests
        if history is None:
            return self.preview.inputs, self._is_idle
        answers = requests.latest(Samples), requests.latest(Previewed), requests.failure(Generate)
        view = self.shows_timeline, self._is_idle
        return history, len(history.entries), answers, requests.running(Generate), view

    def _live_lines(self, history: RunHistory, width: int, height: int) -> Lines:
        if (preview := self.requests.latest(Previewed)) is None:
            return self.waiting(PreviewSamples, "Sampling…", width, height)
        if preview.answers:
            return _answer_table(preview, width)[:height]
        earlier = timeline_lines(history, width, max(2, height // 3), until=preview.step - 1)
        text = "  ".join(map(one_line, preview.texts)) if len(preview.texts) > 1 else preview.texts[0]
        heading = spread(Text(f"at step {preview.step:,}", MUTED), with_keys("`s` takes a prompt"), width)
        reserved = len(earlier) + 2 if earlier else 0
        now = [heading, *wrap(text, width, "bold")][: height - reserved]
        earlier = timeline_lines(history, width, max(2, height - len(now) - 2), until=preview.step - 1)
        return now + ([Text(), Text("the same seed, earlier", MUTED), *earlier] if earlier else [])

    @property
    def _typed(self) -> str:
        return unescaped(self.prompt.value)

    def action_sample(self) -> None:
        self.workspace.require_run()
        self.shows_timeline, self.output.top = False, 0
        self.requests.start(Generate(self.form.settings(self.workspace.config)))

    def action_save(self) -> None:
        report = self.requests.latest(Samples)
        if not (report and report.done and report.samples):
            raise UserError("There are no finished samples to save.")
        texts = [sample.shown for sample in report.samples]

        def save(typed: str) -> None:
            path = typed_path(typed)
            save_samples(texts, self.workspace.data_kind.samples_are_passages, path)
            self.workspace.notify(f"Saved {counted(len(texts), 'sample')} to {path}.")

        suggested = unused_path(f"{self.workspace.experiment.name}-samples", ".txt")
        self.app.push_screen(InputDialog("Save the samples as", str(suggested), save))

    def action_cancel(self) -> None:
        self.requests.cancel(Generate)
        self.screen.set_focus(self)

    def action_timeline(self) -> None:
        self.shows_timeline = not self.shows_timeline

    def _paint_surprise(self, width: int, _: int) -> Lines:
        if self.form.help:
            return [fitted(Text(self.form.help, MUTED), width)]
        if (known := self.requests.latest(Prompts)) and not is_whole_prompt(self._typed, known):
            return _prompt_lines(known, self._typed, width)
        if failure := self.requests.failure(Explain):
            return wrap(failure.message, width, BAD)[:2]
        explained = self.requests.latest(Explained)
        if explained is None or not explained.surprise:
            return [Text()]
        tokens = Text.assemble(*((one_line(t), _surprise_style(nats)) for t, nats in explained.surprise))
        key = Text(" ").join(Text(word, style) for _, word, style in SURPRISES)
        lines = hanging(Text("surprise ", MUTED), tokens, width)[-3:]
        if lines[-1].cell_len + key.cell_len >= width:
            lines.append(Text())
        return [*lines[:-1], spread(lines[-1], key, width)]

    def _paint_next(self, width: int, height: int) -> Lines:
        return self.workspace.data_kind.prediction_lines(self._typed, self.requests, width, height)

    def _paint_samples(self, width: int, height: int) -> Lines:
        history, report = self.workspace.history, self.requests.latest(Samples)
        if self._is_idle and history:
            return self._live_lines(history, width, height)
        if self._is_idle:
            return self.preview.example_lines(width, height)
        if history is None:
            return centred("No model yet. Outside a field, `space` trains one.", width, height)
        stages = [Text("one seed, as training went on", MUTED), *timeline_lines(history, width, height - 1)]
        has_sampled = report or self.requests.running(Generate) or self.requests.failure(Generate)
        if self.shows_timeline or not has_sampled:
            return stages if len(stages) > 1 else centred("Press `enter` to sample.", width, height)
        if report is None:
            return self.waiting(Generate, "", width, height)
        lines = [
            *wrap(self._heading(report), width, MUTED),
            *wrap(report.shortfall, width, VALIDATION),
            *_sample_lines(report, width, self.workspace.data_kind.samples_are_passages),
        ]
        if self.requests.running(Generate) and len(report.samples) == 1:
            self.output.top = len(lines)  # Keep the newest text in view.
        if (room := height - len(lines) - 2) >= 4 and len(stages) > 1:
            lines += [Text(), stages[0], *timeline_lines(history, width, room)]
        return lines

    def _heading(self, report: Samples) -> str:
        if not report.done:
            return "sampling…" if self.requests.running(Generate) else "cancelled"
        heading = f"at step {report.step:,}"
        if any(sample.copied_spans for sample in report.samples):
            return f"{heading}; underlined text is copied from the data"
        if self.workspace.data_kind.samples_are_passages:
            return heading
        if known := [sample.copied for sample in report.samples if sample.copied is not None]:
            return f"{heading}: {known.count(False)} new, {known.count(True)} copied from the data"
        return heading


def _prompt_lines(known: Prompts, typed: str, width: int) -> Lines:
    """List the prompts that the model knows and that contain the typed text."""
    names = [one_line(name) for name in known.names if typed.strip().casefold() in name.casefold()]
    count = f"{len(known.names):,} categories" if not typed else f"{len(names):,} of {len(known.names):,}"
    lines = hanging(Text(f"{count if known.are_all else 'such as'}  ", MUTED), " · ".join(names[:100]), width)
    return lines if len(lines) <= 2 else [lines[0], fitted(lines[1] + lines[2], width)]


def _answer_table(preview: Previewed, width: int) -> Lines:
    rows = [
        (one_line(text[:width]), Text(one_line(own), GOOD if own == truth else VALIDATION), one_line(truth))
        for text, (own, truth) in zip(preview.texts, preview.answers, strict=True)
    ]
    heading = spread(Text(f"at step {preview.step:,}", MUTED), with_keys("`s` labels your text"), width)
    return [heading, *table(("validation text", "answer", "truth"), rows, "<<<", width)]


def _surprise_style(nats: float) -> str:
    return next((style for most, _, style in SURPRISES if nats <= most), SURPRISES[-1][2])


def _sample_lines(report: Samples, width: int, are_passages: bool) -> Lines:
    lines: Lines = []
    shown = report.samples[:MOST_SAMPLES_SHOWN]
    for sample in shown:
        text = _with_copies_marked(sample, MOST_CHARACTERS_SHOWN // len(shown))
        if are_passages:
            lines += [*wrap(text, width), Text()]
        else:
            word, style = {True: ("copied", VALIDATION), False: ("new", GOOD), None: ("", "")}[sample.copied]
            text.append(" … cut" if sample.cut else "", MUTED)
            asked = Text(one_line(sample.prompt + ARROW) if sample.prompt else "", MUTED)
            lines += hanging(
                Text(word.ljust(8), style), Text.assemble(asked, text or ("(empty)", MUTED)), width
            )
    if hidden := len(report.samples) - len(shown):
        lines.append(Text(f"and {hidden:,} more", MUTED))
    return lines


def _with_copies_marked(sample: Sample, most: int) -> Text:
    """Return the sample's last `most` characters, with the parts that are copied from the data underlined."""
    done = max(0, len(sample.text) - most)  # The text before this index is already added, or skipped.
    text = Text("…" if done else "")
    for start, end in sample.copied_spans:
        text.append(visible(sample.text[done:start]))
        text.append(visible(sample.text[max(done, start) : end]), COPIED)
        done = max(done, end)
    return text.append(visible(sample.text[done:]))
