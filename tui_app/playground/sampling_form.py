"""The console's fields: the prompt, how to draw, and what to keep."""

from collections.abc import Callable, Sequence
from typing import Any

from textual.app import ComposeResult
from textual.containers import Container, Horizontal
from textual.widget import Widget
from textual.widgets import Label

from engine.config.fields import describe, show
from engine.sampling.settings import FOR_ITEMS, FOR_TEXT, SamplingSettings, sampling_settings
from tui_app.playground.widgets.field import Field
from tui_app.text import as_meant

KNOBS = describe(SamplingSettings)
FOR_BOTH = [name for name in KNOBS if name not in ("prompt", *FOR_ITEMS, *FOR_TEXT)]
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
        self._for_items, self._for_text = self._row(FOR_ITEMS), self._row(FOR_TEXT)

    def compose(self) -> ComposeResult:
        yield Horizontal(Label("prompt"), self.prompt, classes="fields")
        yield from (self._row(FOR_BOTH), self._for_items, self._for_text)

    def on_mount(self) -> None:
        self._fill(list(self._fields))
        for field in self._fields.values():
            field.select_on_focus = True

    def clear(self) -> None:
        """Of what suits only one model's data."""
        self.prompt.fill("")
        self._fill((*FOR_ITEMS, *FOR_TEXT))

    @property
    def is_for_text(self) -> bool:
        return self._for_text.display

    @is_for_text.setter
    def is_for_text(self, is_for_text: bool) -> None:
        self._for_items.display, self._for_text.display = not is_for_text, is_for_text

    @property
    def help(self) -> str:
        """For the field in focus."""
        knob = next((KNOBS[name] for name, field in self._fields.items() if field.has_focus), None)
        return knob.help + " Type y or n." * (bool in knob.types) if knob else ""

    def settings(self) -> SamplingSettings:
        names = (*FOR_BOTH, *(FOR_TEXT if self.is_for_text else FOR_ITEMS))
        values = {name: _parsed(name, text) for name in names if (text := self._fields[name].value)}
        return sampling_settings(prompt=as_meant(self.prompt.value), **values)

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
