"""The console's fields: the prompt, how to draw, and what to keep."""

from collections.abc import Callable, Sequence
from typing import Any

from textual.app import ComposeResult
from textual.containers import Container, Horizontal
from textual.widget import Widget
from textual.widgets import Label

from engine.config.fields import describe, show
from engine.sampling.settings import FOR_ITEMS, FOR_TEXT, SamplingSettings, sampling_settings
from tui_app.playground.widgets.chooser import Field
from tui_app.text import as_meant

KNOBS = describe(SamplingSettings)
FOR_BOTH = [name for name in KNOBS if name not in ("prompt", "starts_with", *FOR_ITEMS, *FOR_TEXT)]
LABELS = {
    **{"temperature": "temp", "top_k": "top-k", "top_p": "top-p", "max_tokens": "length"},
    **{"ends_with": "ending", "min_length": "shortest", "max_length": "longest"},
    "repetition_penalty": "repetition penalty",
}
PLACEHOLDERS = {"n": "auto", "new": "no", "unique": "no"}
YES_OR_NO = {"y": "true", "yes": "true", "n": "false", "no": "false"}
HALF_A_ROW = 3  # fields; a slim pane gives each half a line of its own


class SamplingForm(Widget):
    def __init__(self, submit: Callable[[], object]) -> None:
        super().__init__()
        self.prompt = Field(submit, "type how it starts, or just press enter", id="prompt")
        self._fields = {
            name: Field(submit, PLACEHOLDERS.get(name, "–")) for name in (*FOR_BOTH, *FOR_ITEMS, *FOR_TEXT)
        }
        self.start = Field(submit, "–")
        self._for_pairs = Horizontal(Label("starts with"), self.start, id="start")
        self._for_pairs.display = False
        self._for_items, self._for_text = self._row(FOR_ITEMS), self._row(FOR_TEXT)

    def compose(self) -> ComposeResult:
        yield Horizontal(Label("prompt"), self.prompt, self._for_pairs, classes="fields")
        yield from (self._row(FOR_BOTH), self._for_items, self._for_text)

    def on_mount(self) -> None:
        self._fill(list(self._fields))
        for field in self._fields.values():
            field.select_on_focus = True

    def clear(self) -> None:
        """Of what suits only one model's data."""
        self.prompt.fill("")
        self.start.fill("")
        self._fill((*FOR_ITEMS, *FOR_TEXT))

    def suit(self, kind: str) -> None:
        """Shows the fields for that kind of data."""
        self._for_items.display, self._for_text.display = kind != "text", kind == "text"
        if self._for_pairs.display != (kind == "pairs"):
            self._for_pairs.display = kind == "pairs"
            self.prompt.placeholder = (
                f"type {'what to answer' if kind == 'pairs' else 'how it starts'}, or just press enter"
            )

    @property
    def help(self) -> str:
        """For the field in focus."""
        knob = next((KNOBS[name] for name, field in self._fields.items() if field.has_focus), None)
        return knob.help + " Type y or n." * (bool in knob.types) if knob else ""

    def settings(self) -> SamplingSettings:
        names = (*FOR_BOTH, *(FOR_TEXT if self._for_text.display else FOR_ITEMS))
        values = {name: _parsed(name, text) for name in names if (text := self._fields[name].value)}
        return sampling_settings(
            prompt=as_meant(self.prompt.value), starts_with=as_meant(self.start.value), **values
        )

    def _fill(self, names: Sequence[str]) -> None:
        for name in names:
            self._fields[name].fill(show(KNOBS[name].default or None), selected=False)

    def _row(self, names: Sequence[str]) -> Container:
        labelled = [(Label(LABELS.get(name, name)), self._fields[name]) for name in names]
        halves = filter(None, (labelled[:HALF_A_ROW], labelled[HALF_A_ROW:]))
        lines = (Horizontal(*(each for pair in half for each in pair), classes="fields") for half in halves)
        return Container(*lines, classes="knobs")


def _parsed(name: str, text: str) -> Any:
    knob = KNOBS[name]
    if str in knob.types:  # with its spaces and quotes
        return as_meant(text)
    return knob.parse(YES_OR_NO.get(text.strip().lower(), text) if bool in knob.types else text)
