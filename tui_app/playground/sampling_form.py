"""The Sample pane's fields. They are made from `SamplingSettings`, and each shows only where it applies."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from textual.app import ComposeResult
from textual.containers import Container, Horizontal
from textual.widget import Widget
from textual.widgets import Label

from engine.config import Config
from engine.config.data import PAIRS
from engine.config.fields import Setting, describe, show
from engine.sampling.settings import SamplingSettings, sampling_settings
from tui_app.playground.widgets.chooser import Field
from tui_app.text import unescaped

# The prompt and the start of the answer share the first line. Every other option gets a small field.
OPTIONS = {
    name: option
    for name, option in describe(SamplingSettings).items()
    if name not in ("prompt", "starts_with")
}
LABELS = {
    **{"temperature": "temp", "top_k": "top-k", "top_p": "top-p", "max_tokens": "length"},
    **{"ends_with": "ending", "min_length": "shortest", "max_length": "longest"},
    "repetition_penalty": "repetition penalty",
}
PLACEHOLDERS = {"n": "auto", "new": "no", "unique": "no"}
YES_OR_NO = {"y": "true", "yes": "true", "n": "false", "no": "false"}
HALF_A_ROW = 3  # A narrow pane breaks a row after this many fields.


class SamplingForm(Widget):
    def __init__(self, submit: Callable[[], object]) -> None:
        super().__init__()
        self.prompt = Field(submit, id="prompt")
        self.start = Field(submit, "–")  # the start of the answer, for data of prompts and answers (PAIRS)
        self._fields = {name: Field(submit, PLACEHOLDERS.get(name, "–")) for name in OPTIONS}
        self._start_box = Horizontal(Label("starts with"), self.start, id="start")
        # `option.only` holds the settings under which an option applies. Options that agree share a row.
        groups = groupby(OPTIONS.values(), lambda option: option.only)
        self._rows = [(only, self._row(list(options))) for only, options in groups]

    def compose(self) -> ComposeResult:
        yield Horizontal(Label("prompt"), self.prompt, self._start_box, classes="fields")
        yield from (row for _, row in self._rows)

    def on_mount(self) -> None:
        for name, field in self._fields.items():
            self._reset(name)
            field.select_on_focus = True

    def clear(self) -> None:
        """Reset the fields whose values suit only one model's data."""
        self.prompt.fill("")
        self.start.fill("")
        for name, option in OPTIONS.items():
            if option.only:
                self._reset(name)

    def show_fields_for(self, config: Config) -> None:
        for only, row in [(PAIRS, self._start_box), *self._rows]:
            row.display = config.fits(only)

    @property
    def help(self) -> str:
        """The help text of the field in focus."""
        option = next((OPTIONS[name] for name, field in self._fields.items() if field.has_focus), None)
        if option is None:
            return ""
        return f"{option.help} Type y or n." if bool in option.types else option.help

    def settings(self, config: Config) -> SamplingSettings:
        values = {
            name: _parsed(OPTIONS[name], field.value)
            for name, field in self._fields.items()
            if field.value and config.fits(OPTIONS[name].only)
        }
        return sampling_settings(
            prompt=unescaped(self.prompt.value), starts_with=unescaped(self.start.value), **values
        )

    def _reset(self, name: str) -> None:
        self._fields[name].fill(show(OPTIONS[name].default or None), selected=False)

    def _row(self, options: Sequence[Setting]) -> Container:
        labelled = [(Label(LABELS.get(each.key, each.key)), self._fields[each.key]) for each in options]
        halves = filter(None, (labelled[:HALF_A_ROW], labelled[HALF_A_ROW:]))
        lines = (Horizontal(*(each for pair in half for each in pair), classes="fields") for half in halves)
        return Container(*lines, classes="options")


def _parsed(option: Setting, text: str) -> Any:
    if str in option.types:  # Text keeps its spaces and quotes.
        return unescaped(text)
    return option.parse(YES_OR_NO.get(text.strip().lower(), text) if bool in option.types else text)
