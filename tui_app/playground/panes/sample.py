"""The sampling console."""

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Label

from engine.config.fields import describe, show
from engine.events import Explained, Predicted, Sample, Samples
from engine.sampling.settings import SamplingSettings, sampling_settings
from engine.service.commands import Explain, Generate, Predict
from engine.text import visible
from tui_app.charts.inside import bar
from tui_app.charts.palette import BAD, GOOD, MUTED, TRAIN, VALIDATION
from tui_app.playground.panes.pane import Pane
from tui_app.playground.panes.train import timeline_lines
from tui_app.playground.widgets.chooser import move_keys
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.field import Field
from tui_app.playground.widgets.lines import Lines, centred, fitted, hanging, spread, table, wrap
from tui_app.text import figure, one_line, token_label

KNOBS = {name: knob for name, knob in describe(SamplingSettings).items() if name != "prompt"}
KNOB_LABELS = {"temperature": "temp", "top_k": "top-k", "top_p": "top-p", "max_tokens": "length"}
# The most nats for each word. Weight and underlining carry the scale without colour.
SURPRISES = (
    (1.0, "expected", GOOD),
    (2.5, "plausible", ""),
    (4.5, "odd", f"underline {VALIDATION}"),
    (float("inf"), "shocking", f"bold reverse {BAD}"),
)
COPIED = f"underline {VALIDATION}"
MOST_SAMPLES_SHOWN, MOST_CHARACTERS_SHOWN = 200, 6000  # more would slow every redraw


class SamplePane(Pane):
    ID, LABEL, KEY = "sample", "Sample", "s"
    ABOUT = "Generate text, and see what the model expects after yours."
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "sample", "sample", tooltip="Sample again; tab moves between the fields"),
        Binding("escape", "cancel", "cancel", tooltip="Stop sampling"),
        Binding("v", "timeline", "timeline", tooltip="One seed's samples at each stage of training"),
        Binding("y", "screen.pick_checkpoint", "checkpoint", tooltip="Sample the latest or the best"),
        *move_keys("scroll"),
    ]

    FIELD_KEYS: ClassVar = [("enter", "sample"), ("tab", "next field"), ("↑↓", "scroll")]

    shows_timeline = False

    def compose(self) -> ComposeResult:
        self.prompt = Field(self.action_sample, "type how it starts, or just press enter", id="prompt")
        self.knobs = {name: Field(self.action_sample, "auto" if name == "n" else "–") for name in KNOBS}
        self.scrolled = self.output = Drawing(self._paint_samples)
        with Horizontal(classes="fields"):
            yield Label("prompt")
            yield self.prompt
        with Horizontal(classes="fields", id="knobs"):
            for name, field in self.knobs.items():
                yield Label(KNOB_LABELS.get(name, name))
                yield field
        yield Drawing(self._paint_surprise, classes="fit")
        with Horizontal():
            yield self.output
            yield Drawing(self._paint_next, classes="aside", id="next-tokens")

    def on_mount(self) -> None:
        for name, field in self.knobs.items():
            field.fill(show(KNOBS[name].default), selected=False)
            field.select_on_focus = True

    def begin(self) -> None:
        self.prompt.fill("")
        self.shows_timeline = False

    def summon(self) -> None:
        self.screen.set_focus(self.prompt)
        if self.workspace.history and not self.requests.latest(Samples):
            self.action_sample()

    def tick(self) -> bool:
        if self.workspace.history:
            self.requests.keep_fresh(Explain(self._typed), self.workspace.step)
            if self.workspace.is_labelling and self._typed.strip():
                self.requests.keep_fresh(Predict((self._typed,)), self.workspace.step)
        return False

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "cancel" or self.requests.running(Generate)

    @property
    def _typed(self) -> str:
        return self.prompt.value.replace("\\n", "\n")

    def action_sample(self) -> None:
        self.workspace.require_run()
        values = {name: KNOBS[name].parse(field.value) for name, field in self.knobs.items() if field.value}
        self.shows_timeline, self.output.top = False, 0
        self.requests.start(Generate(sampling_settings(prompt=self._typed, **values)))

    def action_cancel(self) -> None:
        self.requests.cancel(Generate)
        self.screen.set_focus(self)

    def action_timeline(self) -> None:
        self.shows_timeline = not self.shows_timeline

    def _paint_surprise(self, width: int, _: int) -> Lines:
        for name, field in self.knobs.items():
            if field.has_focus:
                return [fitted(Text(KNOBS[name].help, MUTED), width)]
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
        if self.workspace.is_labelling:
            return self._answer_lines(width)
        explained = self.requests.latest(Explained)
        if explained is None or not explained.next_tokens:
            return wrap("The likeliest next tokens appear here.", width, MUTED)
        return probability_lines("next", explained.next_tokens[: height - 1], width)

    def _answer_lines(self, width: int) -> Lines:
        predicted = self.requests.latest(Predicted)
        if predicted is None or not self._typed.strip():
            hint = "Type a text, and the model's answer appears here."
            failure = self.requests.failure(Predict)
            return wrap(failure.message if failure else hint, width, MUTED)
        answer = predicted.predictions[0]
        if answer.probabilities is None:
            return [Text(f"score {figure(answer.score, 2)}", "bold")]
        return probability_lines("answer", sorted(answer.probabilities.items(), key=lambda p: -p[1]), width)

    def _paint_samples(self, width: int, height: int) -> Lines:
        history, report = self.workspace.history, self.requests.latest(Samples)
        if history is None:
            return centred("No model yet. Outside a field, `space` trains one.", width, height)
        stages = [Text("one seed, as training went on", MUTED), *timeline_lines(history, width, height - 1)]
        if self.shows_timeline or not (
            report or self.requests.running(Generate) or self.requests.failure(Generate)
        ):
            return stages if len(stages) > 1 else centred("Press `enter` to sample.", width, height)
        if report is None:
            return self.waiting(Generate, "", width, height)
        lines = [
            Text(self._heading(report), MUTED),
            *_sample_lines(report, width, self.workspace.config.data.kind == "text"),
        ]
        if self.requests.running(Generate) and len(report.samples) == 1:
            self.output.top = len(lines)  # follow the stream
        if (room := height - len(lines) - 2) >= 4 and len(stages) > 1:
            lines += [Text(), stages[0], *timeline_lines(history, width, room)]
        return lines

    def _heading(self, report: Samples) -> str:
        if not report.done:
            return "sampling…" if self.requests.running(Generate) else "cancelled"
        heading = f"at step {report.step:,}"
        if any(sample.copied_spans for sample in report.samples):
            return f"{heading}; underlined text is copied from the data"
        if self.workspace.config.data.kind == "text":
            return heading
        if known := [sample.copied for sample in report.samples if sample.copied is not None]:
            return f"{heading}: {known.count(False)} new, {known.count(True)} copied from the data"
        return heading


def probability_lines(heading: str, chances: Sequence[tuple[str, float]], width: int) -> Lines:
    most = max([1e-9, *(chance for _, chance in chances)])
    labels = [token_label(label) for label, _ in chances]
    room = max(4, width - 10 - min(12, max(map(len, [heading, *labels]))))
    rows = [
        (label, f"{chance:.1%}", Text(bar(chance / most, room), TRAIN))
        for label, (_, chance) in zip(labels, chances, strict=True)
    ]
    return table((heading, "", ""), rows, "<>>", width)


def _surprise_style(nats: float) -> str:
    return next((style for most, _, style in SURPRISES if nats <= most), SURPRISES[-1][2])


def _sample_lines(report: Samples, width: int, running: bool) -> Lines:
    lines: Lines = []
    shown = report.samples[:MOST_SAMPLES_SHOWN]
    for sample in shown:
        text = _with_copies_marked(sample, MOST_CHARACTERS_SHOWN // len(shown))
        if running:
            lines += [*wrap(text, width), Text()]
        else:
            word, style = {True: ("copied", VALIDATION), False: ("new", GOOD), None: ("", "")}[sample.copied]
            text.append(" … cut" * sample.cut, MUTED)
            lines += hanging(Text(word.ljust(8), style), text or Text("(empty)", MUTED), width)
    if hidden := len(report.samples) - len(shown):
        lines.append(Text(f"and {hidden:,} more", MUTED))
    return lines


def _with_copies_marked(sample: Sample, most: int) -> Text:
    """Its last `most` characters."""
    done = max(0, len(sample.text) - most)
    text = Text("…" if done else "")
    for start, end in sample.copied_spans:
        text.append(visible(sample.text[done:start]))
        text.append(visible(sample.text[max(done, start) : end]), COPIED)
        done = max(done, end)
    return text.append(visible(sample.text[done:]))
